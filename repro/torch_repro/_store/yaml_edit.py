"""Changes values in YAML text, and leaves every other character where it is."""

import bisect
import re
from dataclasses import dataclass
from typing import Any

import yaml

from torch_repro._store.manifest_yaml import dump_plain
from torch_repro._store.schema import field_name

_COMMENT = re.compile(r"#.*")
_NEXT_COMMA = re.compile(r"(?P<gap>(?:\s|#[^\n]*\n)*),(?:[ \t]*(?![ \t#]))?")
_ABSENT = object()


def edited(text: str, before: dict[str, Any], after: dict[str, Any]) -> str:
    """Returns `text`, which was read as `before`, with only the values that differ in `after` rewritten."""
    editor = _Editor(text if text.endswith("\n") else f"{text}\n")
    root = yaml.compose(editor.text, yaml.SafeLoader)
    assert root, "the text has been read as a mapping"
    editor.change(root, before, after, None)
    return editor.result()


@dataclass(frozen=True)
class _Entry:
    """The span in the text of a key with its value, or of a list item with its dash."""

    start: int
    end: int


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self._splices: list[tuple[int, int, str]] = []
        tokens = list(yaml.scan(text, yaml.SafeLoader))
        scalars = [token for token in tokens if isinstance(token, yaml.ScalarToken)]
        self._scalars = [(token.start_mark.index, token.end_mark.index) for token in scalars]
        self._dashes = [token.start_mark.index for token in tokens if isinstance(token, yaml.BlockEntryToken)]

    def result(self) -> str:
        parts, position = [], 0
        # The sort is stable, so what is added to an inner block comes before what is added to the outer one.
        for start, end, new in sorted(self._splices, key=lambda splice: splice[:2]):
            parts += [self.text[position:start], new]
            position = max(position, end)
        return "".join([*parts, self.text[position:]])

    def change(self, node: yaml.Node, old: Any, new: Any, key: yaml.Node | None) -> None:
        if type(old) is type(new) and old == new:
            return
        if isinstance(node, yaml.MappingNode) and isinstance(new, dict) and (new or node.flow_style):
            self._change_mapping(node, old if isinstance(old, dict) else {}, new)
        elif isinstance(node, yaml.SequenceNode) and isinstance(new, list) and (new or node.flow_style):
            self._change_list(node, old if isinstance(old, list) else [], new)
        else:
            self._replace(node, new, key)

    def _change_mapping(self, node: yaml.MappingNode, old: dict[str, Any], new: dict[str, Any]) -> None:
        entries, removed, seen = [], [], set()
        for key, value in node.value:
            name = key.value if key.value in old or key.value in new else field_name(key.value)
            entries.append(_Entry(key.start_mark.index, self._end(value)))
            seen.add(name)
            # A key that is in neither has its default, which someone has written out.
            if name in new:
                self.change(value, old.get(name, _ABSENT), new[name], key)
                # A line that is written anew gets the key's usual spelling.
                if key.value != name and isinstance(value, yaml.ScalarNode) and old.get(name) != new[name]:
                    self._splices.append((key.start_mark.index, key.end_mark.index, name))
            elif name in old:
                removed.append(entries[-1])
        added = {
            name: item for name, item in new.items() if name not in seen and item != old.get(name, _ABSENT)
        }
        self._resize(node, entries, removed, added)

    def _change_list(self, node: yaml.SequenceNode, old: list[Any], new: list[Any]) -> None:
        entries = [_Entry(self._item_start(node, item), self._end(item)) for item in node.value]
        pairs = list(zip(node.value, entries, [*old, *[_ABSENT] * len(entries)], strict=False))
        # Items that are gone are dropped where they stand, so that the others keep their comments.
        gone = [entry for _, entry, item in pairs if item not in new]
        removed = gone[: max(len(entries) - len(new), 0)]
        kept = [pair for pair in pairs if pair[1] not in removed]
        for (item, _, before), after in zip(kept, new, strict=False):
            self.change(item, before, after, None)
        self._resize(node, entries, [*removed, *(pair[1] for pair in kept[len(new) :])], new[len(kept) :])

    def _resize(
        self, node: yaml.CollectionNode, entries: list[_Entry], removed: list[_Entry], added: Any
    ) -> None:
        if node.flow_style:
            self._resize_flow(node, entries, removed, added)
            return
        for entry in removed:
            self._remove(entry.start, entry.end)
        if added:
            indent = " " * self._column(entries[0].start)
            position = self.text.index("\n", entries[-1].end) + 1
            lines = dump_plain(added).split("\n")[:-1]
            self._splices.append((position, position, "".join(f"{indent}{line}\n" for line in lines)))

    def _resize_flow(self, node: yaml.Node, entries: list[_Entry], removed: list[_Entry], added: Any) -> None:
        gone = set(removed)
        last = next((entry for entry in reversed(entries) if entry not in gone), None)
        if added:
            bracket = "{" if isinstance(added, dict) else "["
            position = last.end if last else self.text.index(bracket, node.start_mark.index) + 1
            items = dump_plain(added, flow=True).strip()[1:-1]
            self._splices.append((position, position, f", {items}" if last else items))
        no_trailing_comma = bool(entries) and not _NEXT_COMMA.match(self.text, entries[-1].end)
        for entry in entries:
            comma = _NEXT_COMMA.match(self.text, entry.end)
            if entry in gone:
                self._remove(entry.start, comma.end() if comma else entry.end)
            elif entry is last and comma and no_trailing_comma:
                self._splices.append((comma.end("gap"), comma.end(), ""))

    def _replace(self, node: yaml.Node, new: Any, key: yaml.Node | None) -> None:
        start, end = node.start_mark.index, self._end(node)
        text = dump_plain([new], flow=True).strip()[1:-1]
        if key and isinstance(node, yaml.CollectionNode) and not node.flow_style:
            start, text = key.end_mark.index, f": {text}"
        elif start == end:
            text = f" {text}"
        indent = " " * self._column(key.start_mark.index if key else start)
        comments = "".join(f"\n{indent}{line}" for line in self._comments(start, end))
        rest = self.text[end : self.text.index("\n", end)]
        self._splices.append((start, end, text + comments + ("\n" if comments and rest.strip() else "")))

    def _remove(self, start: int, end: int) -> None:
        """Removes a span of the text. Any comments in it stay, on lines of their own."""
        line_start, line_end = start - self._column(start), self.text.index("\n", end)
        before, after = self.text[line_start:start], self.text[end:line_end]
        comments = "".join(f"{line}\n{' ' * len(before)}" for line in self._comments(start, end))
        if comments or before.strip() or after.strip():
            self._splices.append((start, end, f" {comments}" if comments and before.strip() else comments))
        else:
            self._splices.append((line_start, line_end + 1, ""))

    def _comments(self, start: int, end: int) -> list[str]:
        found, position = [], start
        for first, last in self._scalars[bisect.bisect_left(self._scalars, (start, 0)) :]:
            if first >= end:
                break
            found += _COMMENT.findall(self.text, position, first)
            position = last
        return found + _COMMENT.findall(self.text, position, end)

    def _end(self, node: yaml.Node) -> int:
        # A block's own end mark lies after the comments that follow it, so use the end of its last scalar.
        while isinstance(node, yaml.CollectionNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        start: int = node.start_mark.index
        return start + len(self.text[start : node.end_mark.index].rstrip())

    def _item_start(self, node: yaml.SequenceNode, item: yaml.Node) -> int:
        start: int = item.start_mark.index
        return start if node.flow_style else self._dashes[bisect.bisect_left(self._dashes, start) - 1]

    def _column(self, position: int) -> int:
        return position - self.text.rfind("\n", 0, position) - 1
