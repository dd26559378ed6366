"""Writes edited text back in the way that its file was saved."""

import codecs
import collections
import difflib


def encoded_like(old: bytes, text: str) -> bytes:
    """A line that has not changed keeps its own end, and the others get the file's usual one."""
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    before = old.removeprefix(mark).splitlines(keepends=True)
    bare = [line.rstrip(b"\r\n") for line in before]
    ends = [line[len(content) :] for line, content in zip(before, bare, strict=True)]
    counts = collections.Counter(filter(None, ends))
    usual = max(counts, key=counts.__getitem__, default=b"\n")
    *lines, last = text.encode(errors="surrogateescape").split(b"\n")
    chosen = [usual] * len(lines)
    if len(counts) > 1:
        for there, here, size in difflib.SequenceMatcher(None, bare, lines).get_matching_blocks():
            chosen[here : here + size] = [end or usual for end in ends[there : there + size]]
    return mark + b"".join(line + end for line, end in zip(lines, chosen, strict=True)) + last
