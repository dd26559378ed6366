"""A compiled graph of the program, and its calls. Nothing that goes wrong here may reach the program."""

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

# An ATen graph and its arguments, put on an error that passed through it.
FALLBACK = "_torch_repro_fallback"
_REPORTED = "_torch_repro_reported"
_SAVED_LATE = "The inputs were saved after the error, so any that the graph had changed by then stay changed."


def reason_of(error: Exception) -> str:
    return str(error) if isinstance(error, UnsavableError) else f"{type(error).__name__}: {error}"


class Graph:
    def __init__(self, number: int, recording: Recording, connection: Connection) -> None:
        self.number, self.recording, self.connection = number, recording, connection
        self.calls = 0
        self.compiled_with: tuple[Call, list[tuple[int, int]]] | None = None
        self.failures: set[Signature] = set()
        self._shapes: set[tuple[int, ...]] = set()
        self._budget = connection.options.shapes

    def is_due(self, call: int, arguments: Sequence[Any]) -> bool:
        """Whether this call is saved ahead and checked."""
        if self._budget >= 0 and (shape := self.recording.shape_key(arguments)) not in self._shapes:
            self._shapes.add(shape)
            self._budget -= 1
            if self._budget >= 0:
                return True
            reason = f"from call {call} on, new input shapes were not checked; --shapes raises the budget"
            self.connection.send(events.Skipped(self.number, reason, unchecked=False))
        return call in self.connection.options.calls or call in self.connection.options.failed_before


class Call:
    __slots__ = ("arguments", "graph", "id", "saved")

    def __init__(self, graph: Graph, number: int, arguments: Sequence[Any]) -> None:
        self.graph, self.id, self.arguments, self.saved = (
            graph,
            CallId(graph.number, number),
            arguments,
            False,
        )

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

    def fail(
        self, error: Exception, phase: str, *, differentiated: Callable[[], None] = lambda: None
    ) -> None:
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
                differentiated()
            if fallback := _find(error, FALLBACK):
                self.save_fallback(*fallback)
            self.saved = False
            self.graph.connection.send(events.Failed(self.id, failure))

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.debug("A call cannot be saved.", exc_info=True)
            reason = f"call {self.id.call} cannot be saved: {reason_of(error)}"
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
    """Equal only for the same real tensors, unchanged."""
    return [
        (id(item), tensors.version(item)) if isinstance(item, torch.Tensor) else (id(item), 0)
        for item in arguments
    ]


def was_reported(error: BaseException) -> bool:
    return bool(_find(error, _REPORTED))


def _find(error: BaseException | None, attribute: str) -> Any:
    """The compiler wraps an error on its way out."""
    for _ in range(8):
        if error is None or (found := getattr(error, attribute, None)):
            return error and found
        error = getattr(error, "inner_exception", None) or error.__cause__
    return None


@functools.cache
def _toolchain(cuda_started: bool) -> Any:
    """The argument is the cache's key: cuDNN's version is known only once CUDA has started."""
    return process.toolchain()
