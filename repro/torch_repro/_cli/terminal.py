"""What commands share to talk to the user. All of it works without `rich`, which only a terminal needs."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Outcome:
    """How a command ended: its exit status, its text for people and its object for --json.

    If stdout is a terminal and there is a `layout`, those tables and lines are shown instead of the text.
    """

    status: int
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    layout: Sequence[Table | str] = ()


_prefixes = ["torch-repro"]
_notes_said: set[str] = set()


def add_prefix(prefix: str) -> None:
    """Every later line on stderr starts with it."""
    _prefixes.append(prefix)


def print_line(message: str) -> None:
    print(": ".join([*_prefixes, message]), file=sys.stderr, flush=True)


def say(note: str) -> None:
    """Prints a note on stderr, unless this command has said the same already."""
    if note not in _notes_said:
        _notes_said.add(note)
        print_line(note)


def forget_notes() -> None:
    _notes_said.clear()


def can_draw_on(stream: IO[str]) -> bool:
    """Whether it is a terminal and `rich` is installed. A runner or a toolchain need not have that."""
    return (
        stream.isatty() and os.environ.get("TERM") != "dumb" and importlib.util.find_spec("rich") is not None
    )


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out, as it may come from anybody's repro."""
    return "".join(
        letter if letter.isprintable() else ascii(letter)[1:-1] for letter in " ".join(text.split())
    )


def shown(path: Path) -> str:
    """A path as the user would type it from here."""
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return os.path.abspath(path)
    return os.path.join(os.curdir, relative) if relative.startswith("-") else relative
