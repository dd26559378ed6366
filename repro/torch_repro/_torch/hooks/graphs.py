"""Saves and reports the calls of the program's compiled graphs. Nothing that goes wrong here may reach the program."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._capture.events import CallId
from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._logs import log
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.case.save import save_values
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import groups, process, settings, tensors
from torch_repro._torch.errors.machine import machine_fault
from torch_repro._torch.errors.signature import failure_of
from torch_repro._torch.hooks.connection import Connection

# The attribute of an exception that holds the ATen graph it passed through, with that graph's arguments.
FALLBACK = "_torch_repro_fallback"
_REPORTED = "_torch_repro_reported"
_SAVED_LATE = "The inputs were saved after the error, so they include any in-place changes made before it."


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
        self.compiled_with: tuple[Call, list[tuple[int, int]]] | None = None
        self.failures: set[Signature] = set()
        self._shapes: set[tuple[int, ...]] = set()
        self._shapes_left = connection.options.shapes

    def should_check(self, call: int, arguments: Sequence[Any]) -> bool:
        """Whether to save this call's inputs before it runs, and check it afterwards."""
        if self._shapes_left >= 0 and (shape := self.recording.shape_key(arguments)) not in self._shapes:
            self._shapes.add(shape)
            self._shapes_left -= 1
            if self._shapes_left >= 0:
                return True
            reason = f"from call {call} on, new input shapes were not checked; raise --shapes to check more"
            self.connection.send(events.Skipped(self.number, reason, unchecked=False))
        return call in self.connection.options.calls or call in self.connection.options.failed_before


class Call:
    __slots__ = ("arguments", "graph", "id", "saved")

    def __init__(self, graph: Graph, number: int, arguments: Sequence[Any]) -> None:
        self.graph, self.arguments = graph, arguments
        self.id = CallId(graph.number, number)
        self.saved = False

    @property
    def _directory(self) -> Path:
        return self.graph.connection.spool / f"{os.getpid()}-{self.id.graph}-{self.id.call}"

    def save(self, *notes: str) -> None:
        with self._saving():
            self._send(self.graph.recording, self.arguments, notes, replacing=True)
            self.saved = True

    def save_fallback(self, recording: Recording, arguments: Sequence[Any]) -> None:
        with contextlib.suppress(Exception):
            self._send(recording, arguments, (), replacing=False)

    def save_outputs(self, outputs: Any) -> None:
        declared = None
        with contextlib.suppress(Exception):
            values = {"outputs": tensors.flatten(outputs)}
            declared = save_values(values, Blobs((self._directory,)), Namer(values), ObjectNames())
        self.graph.connection.send(events.Returned(self.id, declared))

    def finish(self) -> None:
        self.arguments = ()
        if self.saved:
            self.saved = False
            self.graph.connection.send(events.Finished(self.id), wait=True)

    def fail(self, error: Exception, phase: str, *, after_saving: Callable[[], None] = lambda: None) -> None:
        with self._saving():
            failure = failure_of(error, phase)
            if failure.signature in self.graph.failures or was_reported(error):
                return
            self.graph.failures.add(failure.signature)
            setattr(error, _REPORTED, True)
            if fault := machine_fault(error):
                reason = f"call {self.id.call} failed through no fault of the compiler. {fault}"
                self.graph.connection.send(events.Skipped(self.id.graph, reason.rstrip(".")))
                return
            if not self.saved:
                self._send(self.graph.recording, self.arguments, (_SAVED_LATE,), replacing=True)
                after_saving()
            if fallback := _find_attribute(error, FALLBACK):
                self.save_fallback(*fallback)
            self.saved = False
            self.graph.connection.send(events.Failed(self.id, failure))

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = cannot_be_saved(f"call {self.id.call}", self.graph.recording.function, error)
            self.graph.connection.send(events.Skipped(self.id.graph, reason))

    def _send(
        self, recording: Recording, arguments: Sequence[Any], notes: tuple[str, ...], replacing: bool
    ) -> None:
        process.synchronize()
        with tensors.unobserved():
            case = recording.case(arguments, Blobs((self._directory,)))
        snapshot = snapshot_of(case, recording.references, notes)
        self.graph.connection.send(events.Saved(self.id, snapshot, self._directory, replacing))


def snapshot_of(case: Case, references: ObjectNames, notes: tuple[str, ...]) -> events.Snapshot:
    return events.Snapshot(
        case,
        references.code.user_modules,
        (*references.notes, *notes),
        settings.simple_settings(),
        _toolchain(torch.cuda.is_initialized()),
        process.hardware(case.device),
        groups.rank(),
    )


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
def _toolchain(cuda_started: bool) -> Any:
    # The argument is only the cache's key: cuDNN's version is known only once CUDA has started.
    return process.toolchain()
