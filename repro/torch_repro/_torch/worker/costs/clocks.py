"""Clocks that add up the time between marks, by what was being worked on."""

import collections
import contextlib
import itertools
import os
import threading
import time
from pathlib import Path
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


def seconds_waited() -> tuple[float, float]:
    """Gives how long this thread, and all threads of this process, have been ready to run and had no processor."""
    waits = {}
    for thread in Path("/proc/self/task").iterdir():
        # A thread may have ended, and a sandbox's kernel may not count this.
        with contextlib.suppress(OSError):
            waits[int(thread.name)] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return waits.get(threading.get_native_id(), 0.0), sum(waits.values())
