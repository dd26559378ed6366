"""Reads and edits calls in a build file. Starlark's syntax is a subset of Python's, so `ast` parses it."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store import limits
from torch_repro._store.files import read_text

Value = str | bool | list[str]

_INDENT = "    "
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def quote(text: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda m: _ESCAPES.get(m[0], f"\\{ord(m[0]):03o}"), text)
    return f'"{escaped}"'


def render(value: Value) -> str:
    """Formats an attribute's value as buildifier would."""
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, str):
        return quote(value)
    items = [quote(item) for item in sorted(value, key=_label_order)]
    if len(items) < 2:
        return f"[{''.join(items)}]"
    return "[\n" + "".join(f"{_INDENT * 2}{item},\n" for item in items) + f"{_INDENT}]"


def _label_order(label: str) -> tuple[int, list[str]]:
    group = next((rank for rank, start in enumerate((":", "//", "@"), 1) if label.startswith(start)), 0)
    return group, re.split("[.:]", label)


def _attribute_order(name: str) -> tuple[int, str]:
    return {"name": -9, "size": -8, "timeout": -7, "testonly": -6, "src": -5, "deps": 1}.get(name, 0), name


def render_call(function: str, attributes: dict[str, Value]) -> str:
    lines = (
        f"{_INDENT}{name} = {render(attributes[name])},\n"
        for name in sorted(attributes, key=_attribute_order)
    )
    return f"{function}(\n{''.join(lines)})\n"


@dataclass(frozen=True)
class Call:
    """A top-level call in a build file, with the text of the whole file. Edits leave every other byte alone."""

    text: str
    node: ast.Call

    @property
    def function(self) -> str:
        return ast.unparse(self.node.func)

    def _keyword(self, name: str) -> ast.keyword | None:
        return next((keyword for keyword in self.node.keywords if keyword.arg == name), None)

    def get(self, name: str) -> object:
        """Returns an attribute's value, or None if it is absent or neither a literal nor a constant of this file."""
        keyword = self._keyword(name)
        try:
            return ast.literal_eval(self._resolved(keyword.value)) if keyword else None
        except (ValueError, TypeError):
            return None

    def _resolved(self, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Name):
            for statement in ast.parse(self.text).body:
                if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == value.id:
                    return statement.value
        return value

    def has(self, name: str) -> bool:
        return self._keyword(name) is not None

    @property
    def has_unpacked_attributes(self) -> bool:
        """Says whether it takes attributes from a dictionary, as in `**COMMON`."""
        return any(keyword.arg is None for keyword in self.node.keywords)

    def strings(self, name: str) -> list[str]:
        keyword = self._keyword(name)
        return [text for _, text in _strings(keyword.value)] if keyword else []

    def mentions(self, name: str, text: str) -> bool:
        """Says whether an attribute has this string, itself or in a constant of this file that it names."""
        keyword = self._keyword(name)
        parts = (
            (self._resolved(node) for node in ast.walk(keyword.value) if isinstance(node, ast.expr))
            if keyword
            else ()
        )
        return any(found == text for part in parts for _, found in _strings(part))

    def set(self, name: str, value: Value) -> "Call":
        if keyword := self._keyword(name):
            return self._splice(*self._span(keyword.value), render(value))
        later = [k for k in self.node.keywords if _attribute_order(k.arg or "") > _attribute_order(name)]
        entry = f"{name} = {render(value)}"
        if later:
            start = self._span(later[0])[0]
            # A comment above an attribute stays with it.
            above = re.search(r"(?:^[ \t]*#.*\n)+[ \t]*\Z", self.text[:start], re.MULTILINE)
            start = self.text.index("#", above.start()) if above else start
            return self._splice(start, start, f"{entry},\n{_INDENT}")
        end = self._span(self.node.keywords[-1])[1]
        if rest := re.match(r",[ \t]*(#.*)?\n", self.text[end:]):
            return self._splice(end + rest.end(), end + rest.end(), f"{_INDENT}{entry},\n")
        return self._splice(end, end, f",\n{_INDENT}{entry}")

    def replace_items(self, name: str, ours: re.Pattern[str], items: list[str]) -> "Call":
        """Replaces the strings of a list attribute that match `ours` with `items`. The rest keep their places."""
        present = [text for text in self.strings(name) if ours.fullmatch(text)]
        if sorted(present) == sorted(items):
            return self
        keyword = self._keyword(name)
        if not keyword:
            return self.set(name, items)
        start, end = self._span(keyword.value)
        if self.text[start:end] == render(self.strings(name)):
            # It is sorted and laid out as buildifier would, and stays so.
            return self.set(name, [item for item in self.strings(name) if not ours.fullmatch(item)] + items)
        stale = sorted(
            self._span(node) for node, text in _strings(keyword.value) if text in {*present} - {*items}
        )
        new = [item for item in items if item not in present]
        text = self.text
        for index, span in reversed(list(enumerate(stale))):
            text = (
                text[: span[0]] + quote(new[index]) + text[span[1] :]
                if index < len(new)
                else _without_item(text, *span)
            )
        call = self._splice(0, len(self.text), text)
        return call._appended(name, ours, new[len(stale) :]) if len(new) > len(stale) else call

    def _appended(self, name: str, ours: re.Pattern[str], items: list[str]) -> "Call":
        keyword = self._keyword(name)
        assert keyword
        lists = [node for node in ast.walk(keyword.value) if isinstance(node, ast.List)]
        with_ours = (node for node in lists if any(ours.fullmatch(text) for _, text in _strings(node)))
        target = next(with_ours, keyword.value)
        start, end = self._span(target)
        if isinstance(target, ast.Constant):
            return self._splice(start, end, render(items))
        if isinstance(target, ast.IfExp | ast.BoolOp):
            return self._splice(start, end, f"{render(items)} + ({self.text[start:end]})")
        if isinstance(target, ast.Tuple) or not isinstance(self.get(name), list | None):
            return self._splice(start, end, f"{render(items)} + list({self.text[start:end]})")
        if not isinstance(target, ast.List):
            return self._splice(start, start, f"{render(items)} + ")
        if not target.elts:
            return self._splice(start + 1, start + 1, ", ".join(map(quote, items)))
        first, end = self._span(target.elts[-1])
        indent = self.text[self.text.rfind("\n", 0, first) + 1 : first]
        rest = re.compile(r"([ \t]*,)?[ \t]*(#.*)?\n").match(self.text, end)
        if indent.strip() or not rest:
            return self._splice(end, end, "".join(f", {quote(item)}" for item in items))
        lines = "".join(f"{indent}{quote(item)},\n" for item in items)
        return self._splice(end, rest.end(), ("" if rest[1] else ",") + rest[0] + lines)

    def _span(self, node: ast.expr | ast.keyword) -> tuple[int, int]:
        lines = self.text.split("\n")

        def offset(line: int, column: int) -> int:
            # ast counts columns in bytes.
            return sum(len(text) + 1 for text in lines[: line - 1]) + len(
                lines[line - 1].encode()[:column].decode()
            )

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)

    def _splice(self, start: int, end: int, new: str) -> "Call":
        text = self.text[:start] + new + self.text[end:]
        return next(call for call in _calls(text) if call.node.lineno == self.node.lineno)


def _without_item(text: str, start: int, end: int) -> str:
    """Takes an item out of a list with its comma, and with its line if nothing else is on that."""
    before, after = text[:start], re.sub(r"\A((?:\s|#.*\n)*),[ \t]*", r"\1", text[end:])
    if after.startswith("]"):
        return re.sub(r",[ \t]*\Z", "", before) + after
    if before.rstrip(" \t").endswith("\n") and after.startswith("\n"):
        return before.rstrip(" \t") + after[1:]
    return before + after


def _strings(node: ast.expr) -> Iterator[tuple[ast.Constant, str]]:
    for child in ast.walk(node):
        if isinstance(child, ast.Constant) and isinstance(child.value, str):
            yield child, child.value


def _calls(text: str) -> list[Call]:
    values = (statement.value for statement in ast.parse(text).body if isinstance(statement, ast.Expr))
    return [Call(text, value) for value in values if isinstance(value, ast.Call) and value.keywords]


def read_calls(path: Path) -> list[Call]:
    try:
        return _calls(read_text(path, limits.SOURCE_BYTES))
    except SyntaxError as error:
        raise ReproError(f"{path}:{error.lineno} is not valid Starlark: {error.msg}.") from None
