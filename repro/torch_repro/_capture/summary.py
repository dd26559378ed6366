"""What a capture saw, checked and skipped."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torch_repro._errors import Exit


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


@dataclass
class CaptureSummary:
    repros: list[Path] = field(default_factory=list)
    graphs: int = 0
    checked: int = 0
    skipped: list[Skip] = field(default_factory=list)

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

    def count_graphs(self, change: int) -> None:
        with self._lock:
            self.summary.graphs += change

    def count_checked(self, call: int) -> None:
        with self._lock:
            self.summary.checked += 1
            self.checked_calls.add(call)

    def skip(self, skip: Skip) -> None:
        with self._lock:
            if skip in self.summary.skipped:
                return
            is_repeat = any(skip.reason == earlier.reason for earlier in self.summary.skipped)
            self.summary.skipped.append(skip)
        if not is_repeat:
            self.say(str(skip))
