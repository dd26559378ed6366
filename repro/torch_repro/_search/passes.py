"""What a pass is, for any type of case.

A pass looks at a view of the present case and yields proposals, the boldest first. It judges nothing, and keeps no
state.

- The same view gives the same proposals in the same order.
- A proposal that is not simpler, or that the domain calls invalid, is ignored. So a pass need not check either.
- `edits` names what a proposal changes. While a pass runs, the search skips whatever includes all the edits of a
  proposal that lost the bug.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Case = TypeVar("Case")
View = TypeVar("View")
T = TypeVar("T")


@dataclass(frozen=True)
class Proposal(Generic[Case]):
    edits: frozenset[Hashable]
    case: Case


Pass = Callable[[View], Iterator[Proposal[Case]]]


class PassCannotRun(Exception):
    """A view raises this when it lacks what a pass asks for. The search goes on with the next pass."""


def propose(name: Hashable, case: Case) -> Proposal[Case]:
    """Makes a proposal that consists of one edit."""
    return Proposal(frozenset([name]), case)


def chunks(items: Sequence[T], smallest: int = 1) -> Iterator[Sequence[T]]:
    """Yields all the items as one chunk, then its halves, its quarters and so on."""
    level = [items] if items else []
    while level := [chunk for chunk in level if len(chunk) >= smallest]:
        yield from level
        halves = ((chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]) for chunk in level if len(chunk) > 1)
        level = [half for pair in halves for half in pair]
