"""Preserves a file's line endings and byte-order mark when its text is edited."""

import codecs
import collections
import difflib


def encoded_like(old: bytes, text: str) -> bytes:
    """Encodes `text` with the byte-order mark and line endings of `old`, the file's previous contents.

    An unchanged line keeps its own ending, and the others get the file's most common one.
    """
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    before = old.removeprefix(mark).splitlines(keepends=True)
    old_contents = [line.rstrip(b"\r\n") for line in before]
    ends = [line[len(content) :] for line, content in zip(before, old_contents, strict=True)]
    counts = collections.Counter(filter(None, ends))
    usual = max(counts, key=counts.__getitem__, default=b"\n")
    *lines, last = text.encode(errors="surrogateescape").split(b"\n")
    chosen = [usual] * len(lines)
    if len(counts) > 1:
        for old_start, new_start, size in difflib.SequenceMatcher(
            None, old_contents, lines
        ).get_matching_blocks():
            chosen[new_start : new_start + size] = [
                end or usual for end in ends[old_start : old_start + size]
            ]
    return mark + b"".join(line + end for line, end in zip(lines, chosen, strict=True)) + last
