"""What a capture saw, checked and skipped."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torch_repro._errors import Exit
from torch_repro._store.manifest import KindName


@dataclass(frozen=True)
class Skip:
    reason: str
    graph: int | None = None
    rank: int | None = None
    unchecked: bool = True

    @property
    def where(self) -> str:
        rank = f"rank {self.rank}, " if self.rank is not None else ""
        return f"{rank}graph {self.graph}" if self.graph else ""

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}" if self.where else self.reason


@dataclass(frozen=True)
class Uncompiled:
    """A function or module that was meant to be compiled and ran in eager, so that nothing in it was checked."""

    name: str
    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} at {self.source} ran in eager: {self.reason}"


@dataclass(frozen=True)
class NonFinite:
    """A NaN or an infinity that eager gives too. `source` is the user's line where it first arises, if there is one."""

    graph: int
    call: int
    rank: int | None
    source: str
    detail: str


@dataclass(eq=False)
class GraphCoverage:
    """How often one graph of one process was called, and how many of those calls were checked."""

    graph: int
    rank: int | None
    name: str
    source: str
    calls: int = 0
    checked: int = 0


@dataclass(eq=False)
class FunctionCoverage:
    """How many calls of one compiled function were compared with plain Python. `unchecked` says why others were not."""

    name: str
    source: str
    rank: int | None
    checked: int = 0
    unchecked: str = ""


@dataclass(frozen=True)
class GraphCost:
    """One cost of a whole graph, in seconds or bytes, whether or not it is too high."""

    graph: int
    call: int
    rank: int | None
    kind: KindName
    compiled: float
    baseline: float


@dataclass
class CaptureSummary:
    repros: list[Path] = field(default_factory=list)
    graphs: int = 0
    checked: int = 0
    skipped: list[Skip] = field(default_factory=list)
    calls: int = 0
    coverage: list[GraphCoverage] = field(default_factory=list)
    uncompiled: list[Uncompiled] = field(default_factory=list)
    non_finite: list[NonFinite] = field(default_factory=list)
    functions: list[FunctionCoverage] = field(default_factory=list)
    costs: list[GraphCost] = field(default_factory=list)

    @property
    def status(self) -> Exit:
        if self.repros:
            return Exit.FAILED
        return Exit.UNJUDGED if not self.graphs or any(skip.unchecked for skip in self.skipped) else Exit.OK


class SummaryBuilder:
    """Fills a `CaptureSummary` from several threads, and tells the user each new reason for a skip as it comes."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.summary, self.say = CaptureSummary(), say
        self.checked_calls: set[int] = set()
        self._lock = threading.Lock()

    def add_graph(self, graph: GraphCoverage) -> None:
        with self._lock:
            self.summary.graphs += 1
            self.summary.coverage.append(graph)

    def remove_graph(self, graph: GraphCoverage) -> None:
        with self._lock:
            self.summary.graphs -= 1
            self.summary.coverage.remove(graph)

    def count_calls(self, calls: int) -> None:
        with self._lock:
            self.summary.calls += calls

    def count_checked(self, call: int, graph: GraphCoverage | None) -> None:
        with self._lock:
            self.summary.checked += 1
            self.checked_calls.add(call)
            if graph:
                graph.checked += 1

    def add_uncompiled(self, what: Uncompiled) -> None:
        with self._lock:
            if all(
                (what.name, what.source) != (other.name, other.source) for other in self.summary.uncompiled
            ):
                self.summary.uncompiled.append(what)

    def add_non_finite(self, found: NonFinite) -> None:
        with self._lock:
            if any(found.detail == earlier.detail for earlier in self.summary.non_finite):
                return
            self.summary.non_finite.append(found)
        self.say(f"Graph {found.graph}, call {found.call}: {found.detail}")

    def skip(self, skip: Skip) -> None:
        with self._lock:
            if skip in self.summary.skipped:
                return
            is_repeat = any(skip.reason == earlier.reason for earlier in self.summary.skipped)
            self.summary.skipped.append(skip)
        if not is_repeat:
            self.say(str(skip))
