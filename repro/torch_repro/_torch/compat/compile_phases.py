"""Splits the time of a compilation into phases that do not overlap, and counts its cache hits."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch._dynamo.utils import counters

TRACING = "tracing Python (Dynamo)"
BACKEND = "tracing autograd and graph passes"
INDUCTOR = "generating code (Inductor)"
BUILDING = "building and loading kernels"


@dataclass
class CompileWork:
    """The seconds of each phase of one compilation, and how many of its graphs Inductor's cache had and lacked."""

    phases: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))
    cache_hits: int = 0
    cache_misses: int = 0


class PhaseClock(threading.local):
    """Charges each moment of a recorded compilation to the innermost phase."""

    _work: CompileWork | None = None
    _phase = ""
    _since = 0.0

    @contextlib.contextmanager
    def recording(self, work: CompileWork, phase: str) -> Iterator[None]:
        hits, misses = _cache_counts()
        self._work, self._phase, self._since = work, phase, time.monotonic()
        try:
            yield
        finally:
            self._switch_to("")
            self._work, now = None, _cache_counts()
            # The program may clear torch's counters.
            work.cache_hits, work.cache_misses = max(now[0] - hits, 0), max(now[1] - misses, 0)

    @contextlib.contextmanager
    def during(self, phase: str) -> Iterator[None]:
        outer = self._switch_to(phase)
        try:
            yield
        finally:
            self._switch_to(outer)

    def _switch_to(self, phase: str) -> str:
        outer, now = self._phase, time.monotonic()
        if self._work:
            self._work.phases[outer] += now - self._since
        self._phase, self._since = phase, now
        return outer


def _cache_counts() -> tuple[int, int]:
    return counters["inductor"]["fxgraph_cache_hit"], counters["inductor"]["fxgraph_cache_miss"]
