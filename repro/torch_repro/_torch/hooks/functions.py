"""Saves calls of the program's compiled functions as a whole, so that Dynamo's own failures can be replayed.

Nothing that goes wrong here may reach the program.
"""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._capture.options import CaptureOptions
from torch_repro._failures import messages
from torch_repro._logs import log
from torch_repro._source.case import EXPORT
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import RECORDED_VARIABLES, State
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import errors, gpu, groups, process, settings
from torch_repro._torch.compat.compiled_calls import CompiledCall, Ended
from torch_repro._torch.hooks.connection import Connection
from torch_repro._torch.hooks.function_names import identity_of, name_of_compiled
from torch_repro._torch.hooks.graphs import running_test, toolchain
from torch_repro._torch.source.call_recorder import CallRecorder
from torch_repro._torch.source.export_options import export_options

# A stale guard shows only after the call that it was made for. So every replay starts with these first calls, and
# with the next call after each that made Dynamo trace again, up to Dynamo's own limit on recompiling.
_FIRST_CALLS, _MOST_KEPT_CALLS = 3, 7
_SAVED_LATE = "The state was saved after the error, so it includes any changes made before it."
_SEVERAL_RANKS = "one process cannot replay the Python of a job with several ranks"


@dataclass
class _Saved:
    """Some calls of one function, and the seconds that they took."""

    recorder: CallRecorder = field(default_factory=CallRecorder)
    calls: tuple[int, ...] = ()
    seconds: float = 0.0
    snapshot: events.FunctionSnapshot | None = None

    def snapshot_after_call(self, *notes: str) -> events.FunctionSnapshot:
        assert self.snapshot
        snapshot = replace(self.snapshot, seconds=self.seconds, notes=(*self.snapshot.notes, *notes))
        # A call that moves its inputs to the GPU may be what starts CUDA.
        if (device := snapshot.case.device_used(has_gpu=gpu.has_started())) != snapshot.hardware.device:
            return replace(snapshot, hardware=process.hardware(device), toolchain=toolchain(True))
        return snapshot


@dataclass
class _Function:
    """All calls of one piece of code. The blocks of a model that are compiled one by one are one function here."""

    number: int
    calls: int = 0
    kept: _Saved = field(default_factory=_Saved)
    has_traced: bool = False
    unsavable: str = ""
    errors: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)


class _RunningCall(threading.local):
    function: _Function | None = None
    has_error: bool = False
    suppressed: BaseException | None = None


class FunctionWatch:
    def __init__(self, connected: Callable[[], Connection | None]) -> None:
        self._connected = connected
        self.reset()

    def reset(self) -> None:
        self._functions: dict[Hashable, _Function] = {}
        self._numbers, self._running = itertools.count(1), _RunningCall()

    def note_tracing(self) -> None:
        if self._running.function:
            self._running.function.has_traced = True

    def note_error(self) -> bool:
        """Notes that an error is reported from inside this thread's call, and says whether there is such a call."""
        self._running.has_error = self._running.function is not None
        return self._running.has_error

    def suppressed(self, error: BaseException) -> None:
        self._running.suppressed = self._running.suppressed or error

    def starting(self, call: CompiledCall) -> Ended:
        connection = self._connected()
        if not connection or connection.options.stage != "auto":
            return lambda error: None
        function, running = self._function(connection, call), self._running
        function.calls += 1
        number, saved, options = function.calls, None, connection.options
        is_kept = number <= _FIRST_CALLS or (
            function.has_traced and len(function.kept.calls) < _MOST_KEPT_CALLS
        )
        is_due = options.accuracy and (is_kept or _is_scheduled(number, options))
        if is_due and not function.unsavable and not gpu.is_recording_graph():
            saved = self._save(connection, function, call, number, _state_of(call))
        function.has_traced = False
        running.function, running.has_error, running.suppressed = function, False, None
        started = time.monotonic()

        def ended(error: BaseException | None) -> None:
            running.function, error = None, running.suppressed or error
            running.suppressed = None
            if saved:
                saved.seconds += time.monotonic() - started
            if isinstance(error, Exception) and not errors.came_from_compiling(error):
                self._raised(connection, function, call, saved, error, _state_of(call))
            elif saved and not error:
                self._returned(connection, function, saved, is_kept)
            if running.has_error:
                running.has_error = False
                connection.send(events.FunctionEnded())

        return ended

    @contextlib.contextmanager
    def after_export(self, given: dict[str, Any], error: BaseException) -> Iterator[None]:
        """Saves a call of `torch.export` that raised. The error's own report is made inside the block."""
        connection, running = self._connected(), self._running
        if not connection or running.function or connection.options.stage != "auto":
            yield
            return
        call = CompiledCall(given["mod"], tuple(given["args"]), dict(given.get("kwargs") or {}), False, None)
        function = running.function = self._function(connection, call)
        function.calls += 1
        yield
        running.function = None
        state = replace(_state_of(call), backend=EXPORT, options=export_options(given))
        # Each export starts afresh, so earlier calls do not matter.
        self._raised(connection, _Function(function.number, function.calls), call, None, error, state)
        connection.send(events.FunctionEnded())

    def _function(self, connection: Connection, call: CompiledCall) -> _Function:
        key = (identity_of(call.function), call.fullgraph, call.dynamic)
        if key not in self._functions:
            function = self._functions[key] = _Function(next(self._numbers))
            name, source = name_of_compiled(call.function)
            connection.send(events.CallingFunction(function.number, name, source, groups.rank()))
        return self._functions[key]

    def _save(
        self, connection: Connection, function: _Function, call: CompiledCall, number: int, state: State
    ) -> _Saved | None:
        """Returns the function's kept calls with this one added, or None if it cannot be saved."""
        try:
            if groups.world_size() > 1:
                raise UnsavableError(_SEVERAL_RANKS)
            with function.lock:
                kept = function.kept
                saved = _Saved(kept.recorder.branch(), (*kept.calls, number), kept.seconds)
                directories = tuple(
                    connection.spool / f"{os.getpid()}-function-{function.number}-{n}"
                    for n in saved.calls[::-1]
                )
                blobs = Blobs(directories, connection.spool / events.SHARED_BLOBS)
                saved.recorder.record(call.function, call.args, call.kwargs, blobs)
                case, operators = saved.recorder.case(state), saved.recorder.definitions.operators
            saved.snapshot = events.FunctionSnapshot(
                case,
                saved.calls,
                directories,
                0.0,
                dict.fromkeys(case.libraries) | operators.code.user_modules,
                (*operators.notes, *running_test()),
                toolchain(gpu.has_started()),
                process.hardware(case.device_used(has_gpu=gpu.has_started())),
                groups.rank(),
                groups.world_size(),
            )
            return saved
        except Exception as error:
            log.debug("Saving a call of a compiled function failed.", exc_info=error)
            is_ours = isinstance(error, UnsavableError)
            function.unsavable = str(error) if is_ours else f"saving it raised {messages.error_line(error)}"
            connection.send(events.CheckFunction(function.number, function.unsavable), wait=True)
            return None

    def _returned(self, connection: Connection, function: _Function, saved: _Saved, is_kept: bool) -> None:
        snapshot, options = saved.snapshot_after_call(), connection.options
        if is_kept:
            function.kept = saved
        if options.stop_after_first or _is_scheduled(saved.calls[-1], options):
            spent = None if is_kept else snapshot.directories[0]
            connection.send(events.CheckFunction(function.number, snapshot, spent=spent), wait=True)
        else:
            connection.send(events.FunctionSaved(function.number, snapshot))

    def _raised(
        self,
        connection: Connection,
        function: _Function,
        call: CompiledCall,
        saved: _Saved | None,
        error: BaseException,
        state: State,
    ) -> None:
        """Has a call checked that raised. A program may catch the same error in every step, so once is enough."""
        kind = f"{type(error).__name__}: {messages.gist(str(error))}"
        is_fault = gpu.kernel_fault(errors.chain(error)[-1])
        if kind in function.errors or function.unsavable or is_fault:
            return
        function.errors.add(kind)
        notes = () if saved else (_SAVED_LATE,)
        if saved := saved or self._save(connection, function, call, function.calls, state):
            snapshot = saved.snapshot_after_call(*notes)
            event = events.CheckFunction(
                function.number, snapshot, type(error).__name__, snapshot.directories[0]
            )
            connection.send(event, wait=True)


def _is_scheduled(call: int, options: CaptureOptions) -> bool:
    is_power_of_ten = call >= 10 and not str(call)[1:].strip("0") and str(call)[0] == "1"
    is_named = call in options.calls or call in options.failed_before
    return is_power_of_ten or is_named or bool(options.every and call % options.every == 0)


def _state_of(call: CompiledCall) -> State:
    changed = {
        name: value
        for name, value in settings.changed_settings().items()
        if name.startswith("dynamo.") and isinstance(value, bool | int | float | str | None)
    }
    return State(
        backend="eager",
        fullgraph=call.fullgraph,
        dynamic=call.dynamic,
        default_dtype=str(torch.get_default_dtype()).removeprefix("torch."),
        threads=torch.get_num_threads(),
        flags=settings.changed_flags(),
        settings=changed,
        env={name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ},
    )
