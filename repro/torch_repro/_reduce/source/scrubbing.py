"""Takes the user's names, strings and numbers out of a minified case, as far as the failure stays."""

import ast
import builtins
import itertools
import re
from collections.abc import Callable, Iterator

from torch_repro._source import syntax
from torch_repro._source.case import CALLS, COMPILE, STAND_IN, SourceCase

# Every program has these, and the search makes sizes this small.
_PLAIN_NUMBERS = range(9)
_OUR_NAMES = {CALLS, COMPILE, "self", "cls", "forward", "_"}
_OUR_NAME = re.compile(r"(function|Class|value|attribute)\d*|__\w+__")
_OUR_STRING = re.compile(r"(text|attribute)\d*|cpu|cuda(:\d+)?|nan|-?inf|an object|")

StillFails = Callable[[SourceCase], bool]


def scrubbed(case: SourceCase, still_fails: StillFails) -> SourceCase:
    """Tries each replacement in turn. `what_it_holds` lists what had to stay."""
    descriptions = {
        node.args[0]: ast.Constant("an object")
        for node in syntax.walk(case.tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == STAND_IN
    }
    case = SourceCase(syntax.unparse(syntax.edited(case.tree, descriptions), origins=False), case.state)
    for name in _names(case):
        case = next(filter(still_fails, _renamings(case, name)), case)
    for value in _constants(case):
        case = next(filter(still_fails, _replacements(case, value)), case)
    return case


def what_it_holds(case: SourceCase) -> dict[str, list[str]]:
    """Lists what may still be the user's, under the keys that `disclosure` has."""
    constants = _constants(case)
    found = {
        "imports": [name for name in case.imports if name.partition(".")[0] != "torch"],
        "names": _names(case),
        "strings": [repr(value) for value in constants if isinstance(value, str | bytes)],
        "numbers": [repr(value) for value in constants if not isinstance(value, str | bytes)],
    }
    return {key: items for key, items in found.items() if items}


def holds_data(case: SourceCase) -> bool:
    """Whether the case has a tensor of the user's, saved or written out."""
    return bool(case.saved_tensors) or "torch.tensor([" in ast.unparse(case.calls)


def _names(case: SourceCase) -> list[str]:
    """Returns the names that the user may have chosen: all that the case defines, and the attributes that it sets."""
    nodes = list(syntax.walk(case.tree))
    names = syntax.names_defined(case.tree)
    names |= {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    names |= {node.asname for node in nodes if isinstance(node, ast.alias) and node.asname} - {
        "F",
        "np",
        "nn",
    }
    return sorted(name for name in names - _OUR_NAMES if not _OUR_NAME.fullmatch(name))


def _constants(case: SourceCase) -> list[object]:
    saved = {part for tensor in case.saved_tensors for part in ast.walk(tensor.call)}
    nodes = (node for node in syntax.walk(case.tree) if isinstance(node, ast.Constant) and node not in saved)
    values = {
        repr(node.value): node.value for node in nodes if node.value not in (None, ..., *_PLAIN_NUMBERS, 0.5)
    }
    return [
        value for value in values.values() if not (isinstance(value, str) and _OUR_STRING.fullmatch(value))
    ]


def _unused(case: SourceCase, stem: str) -> str:
    taken = {*re.findall(r"\w+", case.text), *vars(builtins)}
    return next(
        name for n in itertools.count(1) if (name := f"{stem}{n}".removesuffix("1" * (n == 1))) not in taken
    )


def _renamings(case: SourceCase, old: str) -> Iterator[SourceCase]:
    """Renames a variable alone, or also each attribute, keyword and string that is spelled like it."""
    kinds = {type(node) for node in syntax.walk(case.tree) if getattr(node, "name", None) == old}
    is_attribute = not kinds and old not in syntax.names_defined(case.tree)
    stem = "Class" if ast.ClassDef in kinds else "function" if ast.FunctionDef in kinds else "value"
    new = _unused(case, "attribute" if is_attribute else stem)
    modules = {syntax.imported_name(node) for node in syntax.walk(case.tree) if isinstance(node, ast.alias)}
    for fields in (("id", "name", "asname", "arg", "attr", "value"), ("id", "name", "asname", "arg")):
        tree = syntax.parse(case.text)
        for node in syntax.walk(tree):
            is_librarys = isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules
            for field in () if is_librarys else fields:
                if getattr(node, field, None) == old and not (
                    isinstance(node, ast.alias) and field == "name"
                ):
                    setattr(node, field, new)
            if isinstance(node, ast.Global | ast.Nonlocal):
                node.names = [new if name == old else name for name in node.names]
        yield case.with_tree(tree)


def _replacements(case: SourceCase, old: object) -> Iterator[SourceCase]:
    nodes = [
        node
        for node in syntax.walk(case.tree)
        if isinstance(node, ast.Constant) and repr(node.value) == repr(old)
    ]
    text = _unused(case, "text")
    choices = [text] if isinstance(old, str) else [b"text"] if isinstance(old, bytes) else [2, 3, 8, 1, 0.5]
    for new in choices:
        value = float(new) if isinstance(old, float) else new
        yield case.with_tree(syntax.edited(case.tree, {node: ast.Constant(value) for node in nodes}))
