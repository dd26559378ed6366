"""Clocks that add up the time between marks, by what was being worked on."""

import collections
import itertools
import os
import time
from typing import Any

import torch

from torch_repro._torch.compat.profiling import Work


class Stopwatch:
    """Wall time on the CPU."""

    def __init__(self) -> None:
        self._marks: list[tuple[Work | None, Any]] = [(None, self._now())]

    def mark(self, work: Work | None) -> None:
        if work != self._marks[-1][0]:
            self._marks.append((work, self._now()))

    def stop(self) -> dict[Work | None, float]:
        seconds: dict[Work | None, float] = collections.defaultdict(float)
        for (work, start), (_, end) in itertools.pairwise([*self._marks, (None, self._now())]):
            seconds[work] += self._between(start, end)
        return seconds

    def _now(self) -> Any:
        return time.perf_counter()

    def _between(self, start: Any, end: Any) -> float:
        return float(end - start)


class GpuStopwatch(Stopwatch):
    """The time between events in the GPU's stream, which the CPU runs ahead of."""

    def _now(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000


class ProcessorStopwatch(Stopwatch):
    """The processor time of this process and of its ended children, such as the C++ compiler."""

    def _now(self) -> Any:
        times = os.times()
        return time.process_time() + times.children_user + times.children_system
