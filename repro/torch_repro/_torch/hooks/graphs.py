"""Saves and reports the calls of the program's compiled graphs. Nothing that goes wrong here may reach the program."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._capture.events import CallId
from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._case.inputs import Constant, Input
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds.runtime_error import KERNEL_FAULT
from torch_repro._logs import log
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.recording import Recording, StateBefore
from torch_repro._torch.case.save import save_values
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import autotuning, gpu, groups, process, settings, tensors
from torch_repro._torch.errors.machine import machine_fault
from torch_repro._torch.errors.signature import failure_of
from torch_repro._torch.hooks.connection import Connection
from torch_repro._torch.hooks.schedule import Schedule

# The attribute of an exception that holds the ATen graph it passed through, with that graph's arguments.
FALLBACK = "_torch_repro_fallback"
_REPORTED = "_torch_repro_reported"
_SAVED_LATE = "The inputs were saved after the error, so they include any in-place changes made before it."
_MADE_UP = "The backward graph had freed its inputs by the time of the error, so their values are made up."
_LOST = "The GPU's memory could not be read after the fault, so the inputs' values are made up."


def cannot_be_saved(what: str, function: str, error: Exception) -> str:
    """Tells the user that a call or graph of a compiled function cannot be saved, why, and what they can do."""
    log.debug("Saving %s failed.", what, exc_info=error)
    headline = f"{what} of {function} cannot be saved"
    if isinstance(error, UnsavableError):
        part = f", because of {error.part}" if error.part else ""
        return f"{headline}{part}: {error}. {error.advice}"
    advice = ". Check that the disk of --out is writable and has room" if isinstance(error, OSError) else ""
    return f"{headline}: {type(error).__name__}: {error}{advice}"


class Graph:
    def __init__(self, number: int, recording: Recording, connection: Connection) -> None:
        self.number, self.recording, self.connection = number, recording, connection
        self.calls = 0
        self.last_shape_key: tuple[int, ...] = ()
        self.compiled_with: tuple[Call, list[tuple[int, int]]] | None = None
        self.failures: set[Signature] = set()
        self.schedule = Schedule(recording, connection.options, self.note)
        # For a backward graph, whose arguments are gone by the time that it raises: fake tensors to save instead.
        self.fake_arguments: Sequence[Any] = ()

    def note(self, reason: str) -> None:
        """Tells the user of a limit on what is checked, which does not keep the capture from passing."""
        self.connection.send(events.Skipped(self.number, reason, unchecked=False))


class Call:
    """One call of a graph. While it is saved and not yet finished, `case` is the case that it was saved as."""

    __slots__ = ("arguments", "case", "graph", "id")

    def __init__(self, graph: Graph, number: int, arguments: Sequence[Any]) -> None:
        self.graph, self.arguments = graph, arguments
        self.id = CallId(graph.number, number)
        self.case: Case | None = None

    @property
    def saved(self) -> bool:
        return self.case is not None

    @property
    def blobs(self) -> Blobs:
        spool = self.graph.connection.spool
        return Blobs((spool / f"{os.getpid()}-{self.id.graph}-{self.id.call}",), spool / events.SHARED_BLOBS)

    def save(self, before: StateBefore | None = None) -> None:
        with self._saving():
            self.case = self._send(self.graph.recording, self.arguments, (), replacing=True, before=before)

    def save_fallback(self, recording: Recording, arguments: Sequence[Any]) -> None:
        with contextlib.suppress(Exception):
            self._send(recording, arguments, (), replacing=False)

    def save_outputs(self, outputs: Any) -> None:
        """Reports that the call has returned. Its outputs are checked too, unless they are given as None."""
        declared = (
            None
            if outputs is None
            else self.save_list("outputs", self.graph.recording.saved_outputs(outputs))
        )
        self.graph.connection.send(events.Returned(self.id, declared))

    def save_list(self, name: str, values: list[Any]) -> dict[str, Input] | None:
        """Saves more values beside the inputs, and returns the declarations of a list of them, or None if it cannot."""
        with contextlib.suppress(Exception), tensors.unobserved():
            assert self.case
            namer = Namer.beside(self.case.with_inputs({name: Constant(None)}))
            return save_values({name: values}, self.blobs, namer, ObjectNames())
        return None

    def finish(self) -> None:
        self.arguments = ()
        if self.saved:
            self.case = None
            self.graph.connection.send(events.Finished(self.id), wait=True)

    def fail(
        self,
        error: Exception,
        phase: str,
        *,
        after_saving: Callable[[], None] = lambda: None,
        in_function: bool = False,
    ) -> None:
        with self._saving():
            failure = failure_of(error, phase)
            if failure.signature in self.graph.failures or was_reported(error):
                return
            self.graph.failures.add(failure.signature)
            if failure.signature.type == KERNEL_FAULT and not self.saved:
                self._suspect(failure, after_saving)
                return
            setattr(error, _REPORTED, True)
            if fault := machine_fault(error):
                reason = f"call {self.id.call} failed through no fault of the compiler. {fault}"
                self.graph.connection.send(events.Skipped(self.id.graph, reason.rstrip(".")))
                return
            if not self.saved:
                note = _SAVED_LATE if self.arguments or not self.graph.fake_arguments else _MADE_UP
                self._send(
                    self.graph.recording, self.arguments or self.graph.fake_arguments, (note,), replacing=True
                )
                after_saving()
            if fallback := _find_attribute(error, FALLBACK):
                self.save_fallback(*fallback)
            self.case = None
            self.graph.connection.send(events.Failed(self.id, failure, in_function=in_function))

    def _suspect(self, failure: Failure, after_saving: Callable[[], None]) -> None:
        """Reports a kernel's fault that this call may have had. It was not waited for, so only a replay can tell."""
        recording = self.graph.recording
        lost = StateBefore(is_lost=True, shape_key=self.graph.last_shape_key)
        self._send(
            recording, self.arguments or recording.fake_arguments, (_LOST,), replacing=True, before=lost
        )
        after_saving()
        self.graph.connection.send(events.Failed(self.id, failure, is_suspect=True))

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = cannot_be_saved(f"call {self.id.call}", self.graph.recording.function, error)
            self.graph.connection.send(events.Skipped(self.id.graph, reason))

    def _send(
        self,
        recording: Recording,
        arguments: Sequence[Any],
        notes: tuple[str, ...],
        replacing: bool,
        before: StateBefore | None = None,
    ) -> Case:
        if not (before and before.is_lost):
            recording.synchronize()
        with tensors.unobserved():
            case = recording.case(arguments, self.blobs, before)
        snapshot = snapshot_of(case, recording.references, notes)
        self.graph.connection.send(events.Saved(self.id, snapshot, self.blobs.directories[0], replacing))
        return case


@contextlib.contextmanager
def reporting_autotuning(calls: Sequence[Call]) -> Iterator[None]:
    """Reports, for each of these saved calls, the configs of the Triton kernels that run in the block."""
    chosen: dict[str, autotuning.Config] = {}
    try:
        with autotuning.recording(chosen) if calls else contextlib.nullcontext():
            yield
    finally:
        for call in calls if chosen else ():
            call.graph.connection.send(events.Autotuned(call.id, chosen))


def snapshot_of(case: Case, references: ObjectNames, notes: tuple[str, ...]) -> events.Snapshot:
    return events.Snapshot(
        case,
        references.code.user_modules,
        (*references.notes, *notes, *running_test()),
        settings.simple_settings(),
        toolchain(gpu.has_started()),
        process.hardware(case.device),
        groups.rank(),
        groups.world_size(),
    )


def running_test() -> list[str]:
    # A program that a test starts inherits the variable.
    test = os.environ.get("PYTEST_CURRENT_TEST", "") if "pytest" in sys.modules else ""
    return [f"The call was made by the test {test.rpartition(' ')[0]}."] if test else []


def identities(arguments: Sequence[Any]) -> list[tuple[int, int]]:
    """Returns a key that is equal for two argument lists only if they hold the same objects, and no tensor changed."""
    return [(id(item), tensors.version(item) if isinstance(item, torch.Tensor) else 0) for item in arguments]


def was_reported(error: BaseException) -> bool:
    return bool(_find_attribute(error, _REPORTED))


def _find_attribute(error: BaseException | None, attribute: str) -> Any:
    # The compiler wraps an error on its way out, so the wrapped errors are searched too.
    for _ in range(8):
        if error is None or (found := getattr(error, attribute, None)):
            return error and found
        error = getattr(error, "inner_exception", None) or error.__cause__
    return None


@functools.cache
def toolchain(cuda_started: bool) -> Any:
    # The argument is only the cache's key: cuDNN's version is known only once CUDA has started.
    return process.toolchain()
