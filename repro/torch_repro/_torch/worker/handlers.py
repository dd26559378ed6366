"""The function that a worker runs for each task. mypy checks each against the task's fields and result type."""

from typing import Any

from torch_repro._analyze.findings import ValueComparison
from torch_repro._analyze.tasks import CompareValues, FindWrongEffect, ReplayAblated, WrongEffect
from torch_repro._case.case import Case
from torch_repro._case.trace import Trace
from torch_repro._failures.verdict import Observation
from torch_repro._importing.tasks import ImportedCase, ReadScript
from torch_repro._replay.source_tasks import RecordExpressions, ReplaySource, SaveCallees, SeenValue
from torch_repro._replay.tasks import (
    CheckOperators,
    FindIndexValues,
    FindNonFinite,
    IndexValues,
    LowerToAten,
    MisdeclaredOperator,
    NonFiniteOrigin,
    ReadDefaultSettings,
    ReadHardware,
    ReadToolchain,
    RecordValues,
    Replay,
)
from torch_repro._report.tasks import FindFailingKernel, RunScript, TritonCompilation
from torch_repro._source.case import SourceCase
from torch_repro._store.manifest import Hardware, Toolchain
from torch_repro._torch.compat import process, settings
from torch_repro._torch.worker import (
    index_search,
    lowering,
    non_finite,
    observe,
    operator_calls,
    scripts,
    tracer,
    triton_kernel,
)
from torch_repro._torch.worker.analysis import probe, value_comparison
from torch_repro._torch.worker.source import inspection
from torch_repro._torch.worker.source import replay as source_replay


@Replay.handler
def replay(task: Replay) -> Observation:
    return observe.observe(task.case, task.options)


@ReplaySource.handler
def replay_source(task: ReplaySource) -> Observation:
    return source_replay.replay(task)


@SaveCallees.handler
def save_callees(task: SaveCallees) -> list[SourceCase]:
    return inspection.save_callees(task)


@RecordExpressions.handler
def record_expressions(task: RecordExpressions) -> dict[int, SeenValue]:
    return inspection.record_expressions(task)


@RecordValues.handler
def record_values(task: RecordValues) -> Trace:
    return tracer.trace_serialized(task.case)


@LowerToAten.handler
def lower_to_aten(task: LowerToAten) -> list[Case]:
    return lowering.aten_cases(task.case, task.builds)


@FindIndexValues.handler
def find_index_values(task: FindIndexValues) -> IndexValues:
    return index_search.search(task.case, task.names)


@CheckOperators.handler
def check_operators(task: CheckOperators) -> list[MisdeclaredOperator]:
    return operator_calls.check_operators(task.case)


@FindNonFinite.handler
def find_non_finite(task: FindNonFinite) -> NonFiniteOrigin | None:
    return non_finite.find_origin(task.case, task.value)


@ReadToolchain.handler
def read_toolchain(task: ReadToolchain) -> Toolchain:
    return process.toolchain()


@ReadHardware.handler
def read_hardware(task: ReadHardware) -> Hardware:
    return process.hardware(task.device)


@ReadDefaultSettings.handler
def read_default_settings(task: ReadDefaultSettings) -> dict[str, Any]:
    return settings.simple_settings()


@RunScript.handler
def run_script(task: RunScript) -> int | str:
    return scripts.run_script(str(task.path), task.compiling)


@FindFailingKernel.handler
def find_failing_kernel(task: FindFailingKernel) -> TritonCompilation | None:
    return triton_kernel.failing_compilation(task.case)


@ReplayAblated.handler
def replay_ablated(task: ReplayAblated) -> Observation:
    return probe.probe(task.case, task.options, task.code, task.log)


@CompareValues.handler
def compare_values(task: CompareValues) -> ValueComparison | str:
    return value_comparison.compare_values(task.case, task.minified_cases)


@FindWrongEffect.handler
def find_wrong_effect(task: FindWrongEffect) -> WrongEffect | None:
    return value_comparison.first_wrong_effect(task.case)


@ReadScript.handler
def read_script(task: ReadScript) -> ImportedCase:
    # It loads torch's own repro tools, which no other task should have to wait for.
    from torch_repro._torch.worker.importing import reading

    return reading.read(task.script, task.request, task.blobs)
