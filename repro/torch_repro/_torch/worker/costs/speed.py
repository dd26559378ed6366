"""Times a compiled graph and eager in turns, until it is clear which side of the limit they are on."""

import time

from torch_repro._failures.costs import Finding, Limit, Measurement, Part, Round, Timing, fastest
from torch_repro._torch.compat import gpu
from torch_repro._torch.compat.profiling import Work
from torch_repro._torch.worker.costs import clocks
from torch_repro._torch.worker.costs.steps import Step

# A CUDA graph is warmed up and recorded first, and the allocator takes a few calls to settle.
_WARM_UP_CALLS = 3
# The sign test can first tell after nine rounds. It is asked again after each nine, and not after every round.
_ROUNDS_AT_A_TIME, _MOST_ROUNDS = 9, 180
_PROFILES = 3


def measure_speed(compiled: Step, eager: Step, device: str, limit: Limit) -> Measurement:
    for step in (compiled, eager) * _WARM_UP_CALLS:
        _timing_of(step, device)
    rounds: list[Round] = []
    finding: Finding = "noisy"
    deadline = time.monotonic() + limit.patience
    while finding == "noisy" and len(rounds) < _MOST_ROUNDS and (not rounds or time.monotonic() < deadline):
        rounds += [
            (_timing_of(compiled, device), _timing_of(eager, device)) for _ in range(_ROUNDS_AT_A_TIME)
        ]
        finding = limit.finding(rounds)
    cost, baseline = (timing.most for timing in fastest(rounds))
    parts = parts_of(_profile_of(compiled, device), _profile_of(eager, device))
    return Measurement(limit.kind, finding, cost, baseline, parts)


def _timing_of(step: Step, device: str) -> Timing:
    """Times one call, without what it lost to other processes.

    A parallel kernel ends when its last thread does. On a crowded machine that adds milliseconds to every call, so no
    number of rounds would tell it from a slow kernel. Whether another thread's wait held the call up is not known.
    """
    step.prepare()
    start, before = time.perf_counter(), clocks.seconds_waited()
    seconds = _run(step, device)[None]
    if device != "cpu":
        return Timing(seconds, seconds)
    own, of_all = (now - then for now, then in zip(clocks.seconds_waited(), before, strict=True))
    # A wait may have come while the counters were read, so it is taken from a span that includes their reading.
    return Timing(min(seconds, time.perf_counter() - start - own), max(seconds - of_all, 0.0))


def _profile_of(step: Step, device: str) -> dict[Work, float]:
    runs = []
    for _ in range(_PROFILES):
        step.prepare()
        runs.append(_run(step, device, by_work=True))
    return {work: min(run[work] for run in runs if work in run) for work in runs[0] if work}


def _run(step: Step, device: str, *, by_work: bool = False) -> dict[Work | None, float]:
    gpu.synchronize()
    watch = clocks.Stopwatch() if device == "cpu" else clocks.GpuStopwatch()
    step.run(watch.mark if by_work else None)
    return watch.stop()


def parts_of(kernels: dict[Work, float], eager: dict[Work, float]) -> tuple[Part, ...]:
    """Sets each kernel's time beside what eager takes for the same nodes.

    A node counts in full for each kernel that computes some of it. A backward kernel may recompute forward values, so
    it is allowed those too. Both favour the kernel.
    """

    def baseline(kernel: Work) -> float:
        passes = {False, kernel.backward}
        return sum(
            eager.get(Work(node, (node,), backward), 0.0) for node in kernel.nodes for backward in passes
        )

    parts = (
        Part(work.name, work.nodes, cost, baseline(work), work.backward) for work, cost in kernels.items()
    )
    return tuple(sorted(parts, key=lambda part: -part.loss))
