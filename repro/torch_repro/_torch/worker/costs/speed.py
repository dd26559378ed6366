"""Times a compiled graph and eager in turns, until it is clear which side of the limit they are on."""

import time

from torch_repro._failures.costs import Finding, Limit, Measurement, Part, fastest
from torch_repro._torch.compat import gpu
from torch_repro._torch.compat.profiling import Work
from torch_repro._torch.worker.costs.clocks import GpuStopwatch, Stopwatch
from torch_repro._torch.worker.costs.steps import Step

# A CUDA graph is warmed up and recorded first, and the allocator takes a few calls to settle.
_WARM_UP_CALLS = 3
# The sign test can first tell after nine rounds. It is asked again after each nine, and not after every round.
_ROUNDS_AT_A_TIME, _MOST_ROUNDS = 9, 180
_PROFILES = 3


def measure_speed(compiled: Step, eager: Step, device: str, limit: Limit) -> Measurement:
    def seconds_of(step: Step, *, by_work: bool = False) -> dict[Work | None, float]:
        step.prepare()
        gpu.synchronize()
        watch = Stopwatch() if device == "cpu" else GpuStopwatch()
        step.run(watch.mark if by_work else None)
        return watch.stop()

    def profile_of(step: Step) -> dict[Work, float]:
        runs = [seconds_of(step, by_work=True) for _ in range(_PROFILES)]
        return {work: min(run[work] for run in runs if work in run) for work in runs[0] if work}

    for step in (compiled, eager) * _WARM_UP_CALLS:
        seconds_of(step)
    rounds: list[tuple[float, float]] = []
    finding: Finding = "noisy"
    deadline = time.monotonic() + limit.patience
    while finding == "noisy" and len(rounds) < _MOST_ROUNDS and (not rounds or time.monotonic() < deadline):
        rounds += [(seconds_of(compiled)[None], seconds_of(eager)[None]) for _ in range(_ROUNDS_AT_A_TIME)]
        finding = limit.finding(rounds)
    return Measurement(
        limit.kind, finding, *fastest(rounds), parts_of(profile_of(compiled), profile_of(eager))
    )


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
