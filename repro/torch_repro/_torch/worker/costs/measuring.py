"""Compiles a case once, and measures each cost that is asked for."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from torch_repro._case import causes
from torch_repro._case.case import Case
from torch_repro._case.regions import Inlined
from torch_repro._failures.costs import Limit, Measurement
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import COST_KINDS
from torch_repro._failures.phases import COMPILE, EAGER, RUN
from torch_repro._failures.verdict import Observation
from torch_repro._store.manifest import Cost, KindName, Signature
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import profiling
from torch_repro._torch.worker.comparison import NoReference, compiler_at_work
from torch_repro._torch.worker.costs.clocks import ProcessorStopwatch
from torch_repro._torch.worker.costs.compile_time import compile_time_of, unit_seconds
from torch_repro._torch.worker.costs.peak_memory import measure_memory
from torch_repro._torch.worker.costs.speed import measure_speed
from torch_repro._torch.worker.costs.steps import CompiledStep, EagerStep
from torch_repro._torch.worker.stages import Compilation
from torch_repro._torch.worker.tracker import tracker

_OF_CALLS = {"slow": measure_speed, "memory": measure_memory}
_OF_COMPILING: KindName = "slow_compile"
_SHOWN_PARTS = 8


def observe_costs(loaded: Loaded, limits: Sequence[Limit], passed: Observation) -> Observation:
    measurements = _measure(loaded, limits)
    seen = replace(passed, measurements=measurements)
    for limit, measured in zip(limits, measurements, strict=True):
        if measured.finding == "over":
            return replace(seen, outcome="failed", failure=_failure(loaded.case, measured, limit))
    measured = next((item for item in measurements if item.finding == "noisy"), measurements[0])
    summary = COST_KINDS[measured.kind].summary(measured.compiled, measured.baseline)
    if measured.finding == "noisy":
        reason = (
            "The timings vary too much to say whether that is over the limit. Try again on an idle machine."
        )
        return replace(seen, outcome="noisy", detail=f"{summary}. {reason}")
    return replace(seen, detail=f"{summary}.")


def _measure(loaded: Loaded, limits: Sequence[Limit]) -> tuple[Measurement, ...]:
    device, follower = loaded.case.device, profiling.KernelFollower()
    times_compiling = any(limit.kind == _OF_COMPILING for limit in limits)
    with contextlib.ExitStack() as stack:
        unit = 0.0
        if times_compiling:
            tracker.enter(EAGER)
            try:
                unit = unit_seconds(device)
            except Exception as error:
                raise NoReference from error
            stack.enter_context(profiling.empty_caches())
        stack.enter_context(follower.installed())
        watch = ProcessorStopwatch()
        with profiling.following_compiler(watch.mark):
            with compiler_at_work():
                compiled = CompiledStep(loaded, Compilation(loaded).function, follower)
            # The backward graph is compiled when it first runs.
            compiled.prepare()
            compiled.run()
        seconds = watch.stop()
        if times_compiling:
            again = ProcessorStopwatch()
            compiled.prepare()
            compiled.run()
            seconds[None] = max(seconds[None] - again.stop()[None], 0.0)
        eager = EagerStep(loaded)
        return tuple(
            compile_time_of(loaded.case, seconds, unit, follower, limit)
            if limit.kind == _OF_COMPILING
            else _OF_CALLS[limit.kind](compiled, eager, device, limit)
            for limit in limits
        )


def _failure(case: Case, measured: Measurement, limit: Limit) -> Failure:
    kind, inlined = COST_KINDS[measured.kind], Inlined.of(case).case
    names = {name for part in measured.worst_parts for name in part.nodes}
    nodes = [node for node in inlined.graph.nodes if node.name in names]
    summary = kind.summary(measured.compiled, measured.baseline)
    lines = [f"{kind.amount(part.compiled):>10}  {part.name}" for part in measured.parts[:_SHOWN_PARTS]]
    return Failure(
        measured.kind,
        Signature(
            COMPILE if measured.kind == _OF_COMPILING else RUN,
            causes=(causes.cause_of(inlined, nodes),) if nodes else (),
        ),
        summary,
        "\n".join([summary, *lines]),
        (tuple(node.name for node in nodes),) if nodes else (),
        cost=Cost(_rounded(measured.compiled), _rounded(measured.baseline), limit.max_ratio, limit.floor),
        units=measured.units,
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
