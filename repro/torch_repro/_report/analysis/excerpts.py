"""Quotes the user's source files. A repro names each file by its import path, and holds none of them."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_CONTEXT_LINES = 4
_MOST_BYTES = 8 << 20


@dataclass(frozen=True)
class Excerpt:
    """A part of one source file. `lines` has each line's number, its text, and whether it is among `wanted`."""

    file: str
    wanted: list[int]
    lines: list[tuple[int, str, bool]]


def excerpts(sources: Iterable[str], roots: Sequence[Path]) -> list[Excerpt]:
    """Gives the lines around each `file:line` in `sources`. An excerpt has no lines if its file is not found."""
    wanted: dict[str, set[int]] = {}
    for source in sources:
        file, _, line = source.rpartition(":")
        if file and line.isdecimal():
            wanted.setdefault(file, set()).add(int(line))
    found = []
    for file, numbers in wanted.items():
        text = _read(file, [*roots, Path(), *map(Path, sys.path)])
        near = sorted(
            {n for number in numbers for n in range(number - _CONTEXT_LINES, number + _CONTEXT_LINES + 1)}
        )
        lines = [(n, text[n - 1], n in numbers) for n in near if 0 < n <= len(text)]
        found.append(Excerpt(file, sorted(numbers), lines if max(numbers) <= len(text) else []))
    return found


def _read(file: str, roots: Sequence[Path]) -> list[str]:
    """Gives the lines of a Python file below one of `roots`, and of no other file.

    A repro may come from a stranger who gets the report back, so the paths that it names are not trusted.
    """
    relative = Path(file)
    if relative.is_absolute() or ".." in relative.parts or relative.suffix != ".py":
        return []
    for root in roots:
        try:
            if (path := root / relative).is_file() and path.stat().st_size <= _MOST_BYTES:
                return path.read_text(encoding="utf-8", errors="replace").removesuffix("\n").split("\n")
        except (OSError, ValueError):
            continue
    return []
