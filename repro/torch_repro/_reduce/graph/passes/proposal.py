"""What a pass is.

A pass looks at the present case and yields proposals, the boldest first. It judges nothing, and keeps no state.

- A proposal is whole: every name that it reads is declared, so it prints. It may still fail in eager, and one
  that repro.py could not hold is ignored.
- The same view gives the same proposals in the same order.
- One that is not simpler by `order.complexity` is ignored, so a pass need not check that.
- `edits` names what it changes. While a pass runs, the search skips whatever includes all the edits of a
  proposal that lost the bug.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch_repro._case.case import Case
from torch_repro._case.edit import without_unused
from torch_repro._case.trace import Trace

T = TypeVar("T")


class View(Protocol):
    @property
    def case(self) -> Case: ...

    @property
    def trace(self) -> Trace:
        """The values of an eager run."""

    @property
    def aten_forms(self) -> list[Case]:
        """The ATen graphs that the case is compiled through."""

    def of(self, case: Case) -> "View":
        """A view of another case, such as this one with its regions inlined."""


@dataclass(frozen=True)
class Proposal:
    edits: frozenset[Hashable]
    case: Case


Pass = Callable[[View], Iterator[Proposal]]
Edit = Callable[[Case], Case]


def propose(name: Hashable, case: Case) -> Proposal:
    return Proposal(frozenset([name]), case)


def chunks(items: Sequence[T], smallest: int = 1) -> Iterator[Sequence[T]]:
    """All of them, then their halves, quarters and so on."""
    level = [items] if items else []
    while level := [chunk for chunk in level if len(chunk) >= smallest]:
        yield from level
        halves = ((chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]) for chunk in level if len(chunk) > 1)
        level = [half for pair in halves for half in pair]


def in_chunks(case: Case, edits: dict[Hashable, Edit]) -> Iterator[Proposal]:
    """Most edits do not matter to the bug, so one verdict usually settles many."""
    for chunk in chunks(list(edits)):
        edited = functools.reduce(lambda so_far, name: edits[name](so_far), chunk, case)
        yield Proposal(frozenset(chunk), without_unused(edited))
