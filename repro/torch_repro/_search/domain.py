"""What the search needs to know about one type of case. `_reduce` has a package for each type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from torch_repro._failures.verdict import Observation
from torch_repro._search.passes import Case, Pass, View

AskedCase = TypeVar("AskedCase", contravariant=True)


class SearchStopped(Exception):
    """The budget is spent, or the user has asked to stop."""


class PendingReplay(Protocol):
    def answer(self) -> Observation:
        """Waits for the replay to end. Raises SearchStopped if the search should end meanwhile."""

    def cancel(self) -> None: ...


class Oracle(Protocol[AskedCase]):
    """Says what happens when a case is replayed."""

    @property
    def width(self) -> int:
        """The number of cases that it can replay at once."""

    def ask(self, case: AskedCase) -> PendingReplay: ...


@dataclass(frozen=True)
class Domain(Generic[Case, View]):
    """Describes one type of case, such as graphs, to the search.

    complexity: a sort key. Every accepted edit lowers it, so the search ends.
    is_valid: whether a proposed case could be written as a repro at all.
    text_of: all that a replay of the case depends on. Cases with equal text share one verdict.
    view_of: gives what passes look at. It is called once for each accepted case, so a view may cache costly facts.
    opening_passes: run once each, while the case is large and a replay is slow.
    repeated_passes: run until none of them changes anything.
    """

    oracle: Oracle[Case]
    complexity: Callable[[Case], tuple[int, ...]]
    is_valid: Callable[[Case], bool]
    text_of: Callable[[Case], str]
    view_of: Callable[[Case], View]
    opening_passes: Sequence[Pass[View, Case]]
    repeated_passes: Sequence[Pass[View, Case]]
