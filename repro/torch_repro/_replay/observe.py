"""The one path from a case to what happens when it is compiled."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.cut import separate
from torch_repro._case.edit import dotted_names
from torch_repro._case.graph import Function, Node
from torch_repro._case.load import Loaded
from torch_repro._compat import backends, errors, evidence, hooks, process, settings
from torch_repro._errors import ReproError
from torch_repro._replay import accuracy, causes, messages, state
from torch_repro._replay.accuracy import Difference
from torch_repro._replay.effects import EagerError, Effect, Effects, name_outputs, run_eager
from torch_repro._replay.progress import COMPILE, EAGER, RUN, progress
from torch_repro._replay.references import References
from torch_repro._replay.signature import failure_of
from torch_repro._replay.stages import Compilation, Untraceable
from torch_repro._replay.subject import Plan, Subject
from torch_repro._replay.tracer import trace
from torch_repro._replay.verdict import Failure, Observation
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import scratch
from torch_repro._store.manifest import UNWANTED, Kind, Signature

_SHOWN_DIFFERENCES = 8
_MOST_CAUSES = 32


def observe(subject: Subject, plan: Plan) -> Observation:
    case = subject.case()
    supported, notes = state.supported(case.state)
    if case.device.startswith("cuda") and not torch.cuda.is_available():
        return Observation(
            "broken", detail="It needs a GPU, and torch finds none here; --device cpu moves it."
        )
    passed = Observation(
        "passed", notes=notes, toolchain=process.toolchain(), hardware=process.hardware(case.device)
    )
    with contextlib.ExitStack() as stack:
        try:
            loaded = _load(replace(case, state=supported), subject.blobs)
            stack.enter_context(state.configured(loaded))
        except Exception as error:
            return replace(
                passed, outcome="unloadable", detail=f"What it names cannot be loaded: {_line(error)}."
            )
        stack.callback(process.reset_compiler)
        return _Replay(loaded, plan, passed).observe()


def _load(case: Case, blobs: Blobs) -> Loaded:
    loaded = Loaded(case, blobs)
    for name in set(dotted_names(case)):
        loaded.resolve(name)
    backends.look_up(state.backend_of(loaded).backend)
    return loaded


class _Replay:
    def __init__(self, loaded: Loaded, plan: Plan, passed: Observation) -> None:
        self._loaded, self._case, self._plan, self._passed = loaded, loaded.case, plan, passed
        self._kernels: list[evidence.Kernel] = []

    def observe(self) -> Observation:
        progress.enter(EAGER)
        try:
            references = References(self._loaded) if self._plan.accuracy else None
            if not references:
                run_eager(self._loaded)
        except ReproError:
            raise
        except Exception as error:
            return _machine_fault(error) or replace(
                self._passed, outcome="invalid", detail=self._eager_failure(error)
            )
        try:
            with self._watching():
                return self._compiled(references)
        except backends.StoppedBeforeBuild:
            return self._passed
        except Untraceable as error:
            detail = f"It cannot be traced: {_line(error.__cause__ or error)}"
            return replace(self._passed, outcome="invalid", detail=detail)
        except Exception as error:
            if progress.phase == EAGER:
                raise
            return _machine_fault(error) or self._failed(self._error(error))

    def _error(self, error: Exception) -> Failure:
        failure = failure_of(error, progress.phase, self._kernels)
        if any(self._plan.check_str in f"{link!r} {link}" for link in errors.chain(error)):
            return failure
        signature = replace(failure.signature, message=UNWANTED + failure.signature.message)
        return replace(failure, signature=signature)

    def _failed(self, failure: Failure) -> Observation:
        return replace(self._passed, outcome="failed", failure=failure)

    def _eager_failure(self, error: Exception) -> str:
        if not isinstance(error, EagerError):
            return f"It fails without compiling too: {_line(error)}"
        node = next((node for node in self._case.graph.nodes if node.name == error.node), Node("", ""))
        where = f" in `{node.op}`" * bool(node.op) + f" at {node.source}" * bool(node.source)
        return f"It fails without compiling too{where}: {_line(error.__cause__ or error)}"

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        def aten_graph(
            module: Any, examples: Any, keywords: Any, compile: Callable[[], Any]
        ) -> tuple[Any, None]:
            # A backward graph is compiled when it first runs.
            with progress.during(COMPILE):
                return compile(), None

        shortcut = contextlib.nullcontext() if self._plan.builds else backends.stopping_before_build()
        with (
            evidence.watching_kernels(self._kernels.append),
            evidence.watching_calls(self._kernels, progress.running),
            hooks.watching_aten(aten_graph),
            shortcut,
        ):
            yield

    def _compiled(self, references: References | None) -> Observation:
        if not references or (references.is_random and not self._plan.compiles):
            Compilation(self._loaded).run()
        if not references:
            return self._passed
        if found := _compare(self._loaded, references, self._plan.strict):
            return self._failed(self._wrong_result(*found))
        return replace(self._passed, program_failure=self._program_failure(references))

    def _program_failure(self, references: References) -> Failure | None:
        declared = self._plan.program_outputs
        if not declared or references.is_random:
            return None
        holder = replace(self._case, graph=Function("graph", (), (), ()), inputs=declared)
        outputs = name_outputs(
            self._case.graph.result, Loaded(holder, self._loaded.blobs).inputs()["outputs"]
        )
        wrong = accuracy.wrong_effects(outputs, references, whole=False)
        return _failure("accuracy", wrong, self._case, []) if wrong else None

    def _wrong_result(self, kind: Kind, wrong: dict[Effect, Difference]) -> Failure:
        failure = _failure(kind, wrong, self._case, causes.connected(self._case, (key.name for key in wrong)))
        progress.fall_back_on(self._failed(failure))
        if self._plan.locate and (parts := self._locate(kind)):
            suspects = tuple(tuple(node.name for node in part) for part in parts)
            return replace(_failure(kind, wrong, self._case, parts), suspects=suspects)
        return failure

    def _locate(self, kind: Kind) -> list[list[Node]]:
        """A bug may span two modules, as the folding of a convolution with what follows it does."""
        fine, coarse = (causes.stretches(self._case, by_module=by_module) for by_module in (True, False))
        return self._wrong_parts(kind, fine) or (self._wrong_parts(kind, coarse) if coarse != fine else [])

    def _wrong_parts(self, kind: Kind, stretches: list[list[str]]) -> list[list[Node]]:
        """Compiles the stretches side by side, each fed with eager's values: only a cause goes wrong."""
        if len(stretches) < 2:
            return []
        # Looking may hide the bug or meet another, and then the cause stays unknown.
        with contextlib.suppress(Exception), scratch() as directory:
            blobs = Blobs((directory, *self._loaded.blobs.directories))
            values = trace(Loaded(self._case, blobs))
            probe = Loaded(separate(self._case, values, stretches), blobs)
            with progress.during(EAGER):
                references = References(probe)
            found = _compare(probe, references, self._plan.strict)
            if found and found[0] == kind:
                memories = {memory for written in values.writes.values() for memory in written}
                written = {name for name in self._case.tensors if values.memories(name) & memories}
                parts = causes.connected(probe.case, (key.name for key in found[1]), written=written)
                known = {node.name for node in self._case.graph.nodes}
                return [[node for node in part if node.name in known] for part in parts[:_MOST_CAUSES]]
        return []


def _compare(
    loaded: Loaded, references: References, strict: bool
) -> tuple[Kind, dict[Effect, Difference]] | None:
    with settings.settings(settings.EAGER_RANDOM if references.is_random else {}):
        compilation = Compilation(loaded)
        first = compilation.run()
        second = compilation.run()
    unstable = _unstable(first, second, references)
    if unstable:
        return "nondeterminism", unstable
    del second
    wrong = accuracy.wrong_effects(first, references, strict=strict)
    return ("accuracy", wrong) if wrong else None


def _unstable(first: Effects, second: Effects, references: References) -> dict[Effect, Difference]:
    """Two runs may differ by rounding, as atomic adds do. It counts when they differ and one is wrong.

    An operation that is unsteady in eager too moves the witnesses as well, so they cannot show that.
    """
    gaps = {key: accuracy.compare(second[key], first[key]) for key in first if key in second}
    differing = {key: difference for key, difference in gaps.items() if difference}
    found = {key: item for key, item in differing.items() if references.wavers(key, item.gap)}
    for run in (first, second):
        found |= accuracy.wrong_effects({key: run[key] for key in differing}, references, whole=False)
    return {key: replace(item, text="differs between two compiled runs") for key, item in found.items()}


def _failure(kind: Kind, wrong: dict[Effect, Difference], case: Case, parts: list[list[Node]]) -> Failure:
    lines = [f"{key} {difference.text}" for key, difference in wrong.items()]
    signature = Signature(RUN, causes=tuple(dict.fromkeys(causes.cause_of(case, part) for part in parts)))
    gap = max(difference.gap for difference in wrong.values())
    return Failure(kind, signature, lines[0], "\n".join(lines[:_SHOWN_DIFFERENCES]), gap=gap)


def _machine_fault(error: BaseException) -> Observation | None:
    """Neither the bug nor a pass."""
    cause = error.__cause__ if isinstance(error, EagerError) and error.__cause__ else errors.chain(error)[-1]
    if errors.lacks_compiler(cause):
        return Observation(
            "broken", detail="Inductor finds no C++ compiler: install g++, or name one in CXX."
        )
    text = errors.compiler_output(cause) or str(cause)
    marks = (
        "can't allocate memory",
        "No space left on device",
        "Killed signal terminated",
        "memory exhausted",
    )
    exhausted = isinstance(cause, OSError) and cause.errno in (
        errno.ENOSPC,
        errno.ENOMEM,
        errno.EDQUOT,
        errno.EROFS,
    )
    if (
        exhausted
        or isinstance(cause, MemoryError | torch.OutOfMemoryError)
        or any(mark in text for mark in marks)
    ):
        return Observation("broken", detail=f"The machine ran out of memory or disk: {_line(cause)}")
    return None


def _line(error: BaseException) -> str:
    return f"{type(error).__name__}: {messages.first_line(str(error))}"
