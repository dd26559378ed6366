"""Finds the most memory that a call holds at the allocator, and which kernels' buffers are in it."""

import collections
import itertools

import torch

from torch_repro._failures.costs import Finding, Limit, Measurement, Part
from torch_repro._torch.compat import profiling
from torch_repro._torch.compat.profiling import Work
from torch_repro._torch.worker.costs.steps import Step

_MARK = "torch_repro "
_MOST_LEVELS = 400

# A number of bytes, negative for a release, and the work that was under way.
_Change = tuple[int, Work | None]


def measure_memory(compiled: Step, eager: Step, device: str, limit: Limit) -> Measurement:
    changes = _changes(compiled, device, by_work=True)
    ours, theirs = (
        [0, *itertools.accumulate(size for size, _ in run)]
        for run in (changes, _changes(eager, device, by_work=False))
    )
    held = _held_after(changes[: ours.index(max(ours))])
    parts = (Part(work.name, work.nodes, size, 0, work.backward) for work, size in held.most_common() if work)
    finding: Finding = "over" if limit.is_exceeded(max(ours), max(theirs)) else "within"
    return Measurement(
        limit.kind,
        finding,
        max(ours),
        max(theirs),
        tuple(parts),
        _thinned(ours),
        _thinned(theirs),
    )


def _changes(step: Step, device: str, *, by_work: bool) -> list[_Change]:
    marks: dict[str, Work | None] = {}

    def mark(work: Work | None) -> None:
        with torch.profiler.record_function(name := f"{_MARK}{len(marks)}"):
            marks[name] = work

    # A first call may allocate what later ones reuse, such as a library's workspace.
    step.prepare()
    step.run()
    step.prepare()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profiler:
        step.run(mark if by_work else None)
    changes, work = [], None
    for event in profiling.memory_events(profiler, device, _MARK):
        if isinstance(event, str):
            work = marks[event]
        else:
            changes.append((event, work))
    return changes


def _held_after(changes: list[_Change]) -> collections.Counter[Work | None]:
    """Gives the bytes that each kernel still holds. The events have no addresses, so sizes are matched."""
    owners: dict[int, list[Work | None]] = collections.defaultdict(list)
    for size, work in changes:
        if size > 0:
            owners[size].append(work)
        elif owners[-size]:
            owners[-size].pop()
    held: collections.Counter[Work | None] = collections.Counter()
    for size, works in owners.items():
        for work in works:
            held[work] += size
    return held


def _thinned(levels: list[int]) -> tuple[int, ...]:
    """Keeps the highest of each run of levels, so that a long graph's plot has its peak."""
    step = -(-len(levels) // _MOST_LEVELS)
    return tuple(max(levels[start : start + step]) for start in range(0, len(levels), step))
