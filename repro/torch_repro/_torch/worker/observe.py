"""Replays a case: runs it in eager, compiles it, and reports what happened. Every replay goes through here."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch_repro._case import causes, outside
from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._case.graph import Function
from torch_repro._case.regions import Inlined
from torch_repro._case.serialized import SerializedCase
from torch_repro._errors import ReproError
from torch_repro._failures.failure import Failure
from torch_repro._failures.messages import error_line
from torch_repro._failures.phases import COMPILE, EAGER, RUN
from torch_repro._failures.verdict import Observation
from torch_repro._logs import log
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import KindName, Signature
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import backends, builds, errors, evidence, gpu, hooks, probe, process
from torch_repro._torch.errors import machine
from torch_repro._torch.errors.signature import failure_of
from torch_repro._torch.worker import accuracy, state
from torch_repro._torch.worker.accuracy import Difference
from torch_repro._torch.worker.comparison import CompiledCodeRaised, NoReference, compare, compiler_at_work
from torch_repro._torch.worker.costs.measuring import observe_costs
from torch_repro._torch.worker.effects import EagerError, Effect, name_outputs, run_eager
from torch_repro._torch.worker.locate import LocateOptions, locate
from torch_repro._torch.worker.reference_runs import ReferenceRuns
from torch_repro._torch.worker.stages import Compilation
from torch_repro._torch.worker.tracker import tracker

_DEVICES = ("cpu", "cuda", "meta")
_SHOWN_DIFFERENCES = 8
# Starts the signature's message of an error that lacks the manifest's `check_str`, which makes it another failure.
_UNWANTED = "(without the wanted text) "


def observe(serialized: SerializedCase, options: ReplayOptions) -> Observation:
    try:
        return _observe(serialized, options)
    except Exception as error:
        if fault := machine.fault_of_machine_or_gpu(error):
            return Observation("broken", detail=fault)
        raise


def _observe(serialized: SerializedCase, options: ReplayOptions) -> Observation:
    case = serialized.case()
    supported, notes = state.supported(case.state)
    if (kind := case.device.partition(":")[0]) not in _DEVICES:
        return Observation(
            "broken",
            detail=f"It has tensors on `{kind}`, and torch-repro can replay only on the CPU and on CUDA. "
            "Pass --device cpu to see whether it fails there too.",
        )
    if kind == "cuda" and not gpu.is_available():
        return Observation(
            "broken",
            detail="It needs a GPU, and torch finds none here. Use a machine with a GPU, or pass --device cpu.",
        )
    passed = Observation(
        "passed", notes=notes, toolchain=process.toolchain(), hardware=process.hardware(case.device)
    )
    with contextlib.ExitStack() as stack:
        try:
            loaded = _load(replace(case, state=supported), serialized.blobs)
            stack.enter_context(state.configured(loaded, measuring=bool(options.limits)))
        except Exception as error:
            if machine.machine_fault(error):
                raise
            log.debug("The case cannot be loaded.", exc_info=True)
            return replace(
                passed,
                outcome="unloadable",
                detail=f"An operator, function, backend or setting that it uses cannot be loaded: {error_line(error)}.",
            )
        stack.callback(process.reset_compiler)
        return _Replay(loaded, options, passed).observe()


def _load(case: Case, blobs: Blobs) -> Loaded:
    loaded = Loaded(case, blobs)
    for name in set(dotted_names(case)):
        loaded.resolve(name)
    backends.look_up(state.backend_of(loaded).backend)
    return loaded


class _Replay:
    def __init__(self, loaded: Loaded, options: ReplayOptions, passed: Observation) -> None:
        self._loaded, self._case = loaded, loaded.case
        self._options, self._passed = options, passed
        self._kernels: list[evidence.Kernel] = []

    def observe(self) -> Observation:
        tracker.enter(EAGER)
        try:
            references = (
                ReferenceRuns(self._loaded) if self._options.accuracy and not self._options.limits else None
            )
            if not references:
                run_eager(self._loaded)
        except Exception as error:
            if isinstance(error, ReproError) or machine.machine_fault(error):
                raise
            return replace(self._passed, outcome="invalid", detail=self._eager_failure(error))
        try:
            if self._options.limits:
                return observe_costs(self._loaded, self._options.limits, self._passed)
            with self._watching():
                return self._compiled(references)
        except backends.StoppedBeforeBuild:
            return self._passed
        except NoReference as error:
            return replace(
                self._passed, outcome="invalid", detail=self._eager_failure(error.__cause__ or error)
            )
        except CompiledCodeRaised as raised:
            assert raised.__cause__
            cause = raised.__cause__
        return self._raised(cause)

    def _raised(self, error: BaseException) -> Observation:
        log.debug("Compiling or running the case raised.", exc_info=error)
        if fault := machine.machine_fault(error):
            return Observation("broken", detail=fault)
        if isinstance(error, backends.Untraceable):
            return replace(
                self._passed,
                outcome="unloadable",
                detail=f"It cannot be traced: {error_line(error.__cause__ or error)}",
            )
        failure = failure_of(error, tracker.phase, self._kernels)
        is_recorded = self._options.recorded and self._options.recorded.recurs_in(failure)
        if (
            not is_recorded
            and not gpu.kernel_fault(error)
            and errors.came_from_building(error)
            and not builds.is_remembered(error)
            and (broken := _broken_toolchain(self._case.device, builds.came_from_syntax_check(error)))
        ):
            return broken
        builds.remember_error(error)
        if not any(self._options.check_str in f"{link!r} {link}" for link in errors.chain(error)):
            signature = replace(failure.signature, message=_UNWANTED + failure.signature.message)
            failure = replace(failure, signature=signature, lacks_check_str=True)
        return self._failed(failure)

    def _failed(self, failure: Failure) -> Observation:
        return replace(self._passed, outcome="failed", failure=failure)

    def _eager_failure(self, error: BaseException) -> str:
        case = self._case
        if (inlined := Inlined.of(case)).within and not gpu.lost_context():
            # The operation inside a checkpoint says more than the checkpoint does.
            try:
                run_eager(Loaded(inlined.case, self._loaded.blobs))
            except EagerError as inner:
                case, error = inlined.case, inner
        if not isinstance(error, EagerError):
            return f"It fails without compiling too: {error_line(error)}"
        nodes = (node for node in case.graph.nodes if node.name == error.node)
        where = "".join(
            f" in `{node.op}` at {node.source}" if node.source else f" in `{node.op}`" for node in nodes
        )
        return f"It fails without compiling too{where}: {error_line(error.__cause__ or error)}"

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        def aten_graph(
            module: Any, examples: Any, keywords: Any, compile: Callable[[], Any]
        ) -> tuple[Any, None]:
            # A backward graph is compiled when it first runs.
            with tracker.during(COMPILE):
                return compile(), None

        with (
            evidence.watching_kernels(self._kernels.append),
            evidence.watching_calls(self._kernels, tracker.running),
            hooks.watching_aten(aten_graph),
            self._stopping_early(),
        ):
            yield

    def _stopping_early(self) -> contextlib.AbstractContextManager[None]:
        match self._options.last_step:
            case "codegen":
                return backends.stopping_before_build()
            case "syntax_check":
                return builds.stopping_after_syntax_check()
            case "run":
                return contextlib.nullcontext()

    def _compiled(self, references: ReferenceRuns | None) -> Observation:
        if not references or (references.is_random and not self._options.compiles):
            with compiler_at_work():
                Compilation(self._loaded).run()
        if references and (found := compare(self._loaded, references, self._options.strict)):
            return self._failed(self._wrong_result(*found))
        if self._kernels and self._case.device == "cpu" and probe.lost_vector_instructions():
            return Observation(
                "broken",
                detail="Inductor's check of the C++ compiler failed, so its kernels were not vectorized. "
                "Check that the C++ compiler works, and try again.",
            )
        return replace(
            self._passed, program_failure=self._program_failure(references) if references else None
        )

    def _program_failure(self, references: ReferenceRuns) -> Failure | None:
        declared = self._options.program_outputs
        if not declared or references.is_random:
            return None
        holder = replace(self._case, graph=Function("graph", (), (), ()), inputs=declared)
        outputs = name_outputs(
            self._case.graph.result, Loaded(holder, self._loaded.blobs).inputs()["outputs"]
        )
        if foreign := outside.depending_on_outside(self._case):
            outputs = {key: value for key, value in outputs.items() if key.name and key.name not in foreign}
        wrong = accuracy.wrong_effects(outputs, references, whole=False)
        return self._unlocated("accuracy", wrong) if wrong else None

    def _unlocated(self, kind: KindName, wrong: dict[Effect, Difference]) -> Failure:
        """Describes a wrong result whose causes are not narrowed: they are all operations connected to it."""
        lines = [f"{key} {difference.text}" for key, difference in wrong.items()]
        parts = causes.connected_groups(self._case, [key.name for key in wrong])
        found = tuple(dict.fromkeys(causes.cause_of(self._case, part) for part in parts))
        gap = max(difference.gap for difference in wrong.values())
        detail = "\n".join(lines[:_SHOWN_DIFFERENCES])
        in_gradient = next(iter(wrong)).what == "gradient"
        return Failure(kind, Signature(RUN, causes=found), lines[0], detail, gap=gap, in_gradient=in_gradient)

    def _wrong_result(self, kind: KindName, wrong: dict[Effect, Difference]) -> Failure:
        failure = self._unlocated(kind, wrong)
        tracker.fall_back_on(self._failed(failure))
        if not self._options.locate:
            return failure
        recorded = self._options.recorded.signature.causes if self._options.recorded else ()
        found = locate(
            self._loaded, [key.name for key in wrong], LocateOptions(kind, self._options.strict, recorded)
        )
        return replace(failure, signature=Signature(RUN, causes=tuple(found)), suspects=tuple(found.values()))


def _broken_toolchain(device: str, only_syntax: bool) -> Observation | None:
    """Builds a trivial kernel, or checks its syntax, and returns a `broken` observation if even that fails.

    No list of error messages could cover every way in which a toolchain breaks.
    """
    tracker.enter(EAGER)
    try:
        with builds.stopping_after_syntax_check() if only_syntax else contextlib.nullcontext():
            process.build_a_new_kernel(device)
    except backends.StoppedBeforeBuild:
        return None
    except Exception as error:
        reason = failure_of(error, COMPILE).summary
        return Observation("broken", detail=f"The toolchain cannot build even `x + 1`: {reason}")
    return None
