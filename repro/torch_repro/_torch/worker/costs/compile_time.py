"""Sets the time that a graph took to compile beside the bound for its size."""

import collections

from torch_repro._case.case import Case
from torch_repro._failures.costs import Finding, Limit, Measurement, Part
from torch_repro._torch.compat import process, profiling
from torch_repro._torch.compat.profiling import KernelFollower, Work
from torch_repro._torch.worker.costs.clocks import ProcessorStopwatch

# A graph is compiled only once, and processor times vary by about this factor.
_SPREAD = 1.1
_UNIT_SAMPLES = 2
# The bound is one unit for each kernel that is built, and one for this many ATen operations.
_ATEN_OPERATIONS_PER_UNIT = 20
# A line's share counts the user's own operations, each of which may be many of ATen's.
_OPERATIONS_PER_UNIT = 4


def unit_seconds(device: str) -> float:
    """Gives the processor time that the smallest graph takes to compile here, with empty caches."""
    # A process's first compilation also pays for imports, headers and the check of the C++ compiler.
    process.compile_sine(device)
    samples = []
    for _ in range(_UNIT_SAMPLES):
        with profiling.empty_caches():
            watch = ProcessorStopwatch()
            process.compile_sine(device)
            samples.append(watch.stop()[None])
    return min(samples)


def compile_time_of(
    case: Case, seconds: dict[Work | None, float], unit: float, follower: KernelFollower, limit: Limit
) -> Measurement:
    """`seconds` has the compiler's time by what it worked on. `follower` has seen the compilation."""
    operations = max(follower.operations, case.op_count)
    units = max(len(follower.kernel_sources), 1) + operations / _ATEN_OPERATIONS_PER_UNIT
    total, bound = sum(seconds.values()), unit * units
    highest, lowest = (limit.is_exceeded(total * factor, bound) for factor in (_SPREAD, 1 / _SPREAD))
    finding: Finding = "over" if lowest else "noisy" if highest else "within"
    by_node: dict[str, float] = collections.defaultdict(float)
    for work, spent in seconds.items():
        for name in work.nodes if work else ():
            by_node[name] += spent / len(work.nodes)  # type: ignore[union-attr]
    lines = collections.defaultdict(list)
    for node in case.all_nodes:
        lines[node.source or node.name, node.module].append(node.name)
    parts = (
        Part(
            line, tuple(names), sum(by_node[name] for name in names), unit * len(names) / _OPERATIONS_PER_UNIT
        )
        for (line, _), names in lines.items()
    )
    return Measurement(
        limit.kind, finding, total, bound, tuple(sorted(parts, key=lambda part: -part.loss)), units=units
    )
