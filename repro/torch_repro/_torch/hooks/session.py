"""Watches the compiler inside one of the program's processes."""

import atexit
import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._capture.summary import Uncompiled
from torch_repro._failures.phases import COMPILE, LOAD, RUN
from torch_repro._replay.tasks import NonFiniteKind
from torch_repro._torch.case.from_fx import compiled_function_of, origin_of
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat import (
    compiled_calls,
    errors,
    gpu,
    groups,
    hooks,
    symbols,
    tensors,
    traced_functions,
)
from torch_repro._torch.compat.backends import Backend, Compiled
from torch_repro._torch.hooks.backward import BackwardWatch, report_backward
from torch_repro._torch.hooks.collectives import CollectiveRecorder
from torch_repro._torch.hooks.connection import Connection
from torch_repro._torch.hooks.function_names import name_of, watching_uncompiled
from torch_repro._torch.hooks.functions import FunctionWatch
from torch_repro._torch.hooks.graphs import (
    FALLBACK,
    Call,
    Graph,
    cannot_be_saved,
    identities,
    reporting_autotuning,
    was_reported,
)
from torch_repro._torch.hooks.nan_watch import NanWatch
from torch_repro._torch.hooks.tracing_errors import tracing_failure

_never_closed = contextlib.ExitStack()
_sessions: list["Session"] = []


def activate() -> None:
    if address := os.environ.get(events.ADDRESS_VARIABLE):
        _never_closed.enter_context(watching(address))
        atexit.register(lambda: _sessions[-1].ended_with(getattr(sys, "last_value", None)))


@contextlib.contextmanager
def watching(address: str) -> Iterator[None]:
    session = Session(address)
    os.register_at_fork(after_in_child=session.reset)
    _sessions.append(session)
    try:
        with (
            hooks.watching(session),
            watching_uncompiled(session.ran_in_eager),
            compiled_calls.watching_compiled_calls(session.functions.starting),
            compiled_calls.watching_suppressed_errors(session.functions.suppressed),
            contextlib.closing(session),
        ):
            try:
                yield
            except Exception as error:
                session.ended_with(error)
                raise
    finally:
        _sessions.remove(session)


def settle() -> list[Path]:
    """Waits for the checks of this process's calls so far, and returns the repros of those since the last time."""
    return [path for session in _sessions for path in session.settle()]


class _ThreadState(threading.local):
    """Per-thread state: the stage of the graph that is being compiled, and the saved call that is running."""

    compiling: str | None = None
    aten_graphs = 0
    running: Call | None = None


class Session:
    def __init__(self, address: str) -> None:
        self._address: str | None = address
        self._connection: Connection | None = None
        self._numbers = itertools.count(1)
        self._watched_as_aten: set[object] = set()
        self._names: dict[object, tuple[str, str]] = {}
        self._graphs: list[Graph] = []
        self._nan_watches: dict[int, NanWatch] = {}
        self._reported_kinds: set[NonFiniteKind] = set()
        self._thread, self._lock, self._backward = _ThreadState(), threading.Lock(), BackwardWatch()
        self.functions = FunctionWatch(self._connected_outside_compiler)

    def reset(self) -> None:
        """Drops the connection and the state that goes with it. A forked child then connects anew when it needs to."""
        if self._connection:
            self._connection.close()
        self._connection, self._lock, self._backward = None, threading.Lock(), BackwardWatch()
        self.functions.reset()

    def close(self) -> None:
        self._address = None
        self.reset()

    def _connected(self) -> Connection | None:
        if self._connection is None and self._address:
            with self._lock:
                try:
                    self._connection = self._connection or Connection(self._address)
                except (OSError, EOFError):
                    self._address = None
        return self._connection

    def _connected_outside_compiler(self) -> Connection | None:
        return None if self._thread.compiling else self._connected()

    def settle(self) -> list[Path]:
        if not self._connection:
            return []
        self._backward.finish_all()
        return self._connection.send(events.Settle(), wait=True) or []

    def ended_with(self, error: BaseException | None) -> None:
        """If the program ended with a kernel's fault that no saved call had, suspects each graph's last call."""
        if not isinstance(error, Exception) or not self._connection or was_reported(error):
            return
        if gpu.kernel_fault(errors.chain(error)[-1]):
            for graph in reversed(self._graphs):
                if graph.calls and graph.connection is self._connection:
                    call = Call(graph, graph.calls, ())
                    call.fail(error, RUN, after_saving=functools.partial(report_backward, call))

    def ran_in_eager(self, what: Uncompiled) -> None:
        if not self._thread.compiling and (connection := self._connected()):
            connection.send(events.RanInEager(what))

    def _announce(self, connection: Connection, module: Any, *, is_backward: bool = False) -> int:
        """Tells the collector of a new graph, and returns its number."""
        # A backward graph is compiled later than its forward graph, and has the same id.
        if not is_backward and (function := traced_functions.being_traced()):
            self._names[hooks.compilation_id()] = name_of(function)
        if not (known := self._names.get(hooks.compilation_id())):
            origins = (origin_of(node) for node in module.graph.nodes)
            known = next(((name, source) for source, _, name in origins if source), ("a graph", ""))
        name = f"the backward pass of {known[0]}" if is_backward else known[0]
        connection.send(events.Compiling(number := next(self._numbers), name, known[1], groups.rank()))
        return number

    def dynamo_graph(
        self,
        module: Any,
        examples: Sequence[Any],
        backend: Backend,
        fullgraph: bool,
        compile: Callable[[], Compiled],
    ) -> Compiled:
        connection = self._connected()
        if (
            not connection
            or self._thread.compiling
            or connection.options.stage == "aoti"
            or hooks.is_internal(backend)
        ):
            return compile()
        self.functions.note_tracing()
        stage, recording = connection.options.stage, None
        reason = "--stage aot needs an ATen graph, and none reached Inductor"
        if any(groups.is_dtensor(symbols.example_of(node)) for node in module.graph.nodes):
            # AOTAutograd turns DTensors into local tensors and collectives, which one process can replay.
            reason = "a graph with DTensors is checked as its ATen graphs, and none reached Inductor"
        elif stage != "aot" and not (stage == "auto" and hooks.in_compiled_autograd()):
            try:
                recording = Recording(module, examples, "dynamo", backend, fullgraph=fullgraph)
            except Exception as error:
                reason = cannot_be_saved("the graph", compiled_function_of(module), error)
        if not recording:
            return self._compile_watching_aten(connection, module, compile, reason)
        compiled, graph = self._compile(connection, module, recording, examples, compile)

        def watched(*arguments: Any) -> Any:
            return self._call(graph, lambda: compiled(*arguments), arguments)

        if not isinstance(compiled, torch.nn.Module):
            vars(watched).update(getattr(compiled, "__dict__", {}))
        return watched if callable(compiled) else compiled

    def _compile_watching_aten(
        self, connection: Connection, module: Any, compile: Callable[[], Compiled], reason: str
    ) -> Compiled:
        """Compiles a Dynamo graph that is not recorded, and watches its ATen graphs in its place.

        If none reaches Inductor, the graph is reported as skipped for `reason`.
        """
        self._watched_as_aten.add(hooks.compilation_id())
        before, covered = self._thread.aten_graphs, False
        try:
            with hooks.without_autograd_cache():
                compiled = compile()
            covered = self._thread.aten_graphs > before
            return compiled
        except Exception as error:
            covered = was_reported(error) or errors.is_control_flow(error)
            raise
        finally:
            if not covered:
                connection.send(events.Skipped(self._announce(connection, module), reason))

    def aten_graph(
        self, module: Any, examples: Sequence[Any], keywords: dict[str, Any], compile: Callable[[], Any]
    ) -> tuple[Any, hooks.Run | None]:
        connection, outer = self._connected(), self._thread.compiling
        if not connection or connection.options.stage in ("dynamo", "aoti") or outer not in (None, "dynamo"):
            return compile(), None
        if not outer and not keywords.get("is_backward"):
            self._watched_as_aten.add(hooks.compilation_id())
        replaces_dynamo_graph = not outer and hooks.compilation_id() in self._watched_as_aten
        try:
            with torch.no_grad():
                recording = Recording(module, examples, "aot", Backend("inductor"), aten=keywords)
        except Exception as error:
            if replaces_dynamo_graph:
                reason = cannot_be_saved("an ATen graph", compiled_function_of(module), error)
                connection.send(events.Skipped(None, reason))
            return compile(), None
        fakes = (
            list(map(symbols.example_of, module.graph.find_nodes(op="placeholder")))
            if keywords.get("is_backward")
            else []
        )
        if replaces_dynamo_graph:
            self._thread.aten_graphs += 1
            compiled, graph = self._compile(connection, module, recording, examples, compile, fakes)
            return compiled, functools.partial(self._call, graph)
        with _falling_back_on(recording, examples):
            return compile(), functools.partial(self._call_as_fallback, recording, fakes)

    def exported_graph(
        self, module: Any, examples: Sequence[Any], options: dict[str, Any], compile: Callable[[], Any]
    ) -> tuple[Any, hooks.Exported | None]:
        connection = self._connected()
        if not connection or connection.options.stage not in ("auto", "aoti"):
            return compile(), None
        exported = None
        try:
            recording = Recording(
                exported := module(), examples, "aoti", Backend("inductor", options=options)
            )
        except Exception as error:
            reason = cannot_be_saved("the exported graph", compiled_function_of(exported), error)
            connection.send(events.Skipped(None, reason))
            return compile(), None
        package, graph = self._compile(connection, exported, recording, examples, compile)
        return package, hooks.Exported(
            functools.partial(self._load, graph), functools.partial(self._call, graph)
        )

    def backward_pass(self, roots: Any, run: Callable[[], Any]) -> Any:
        return (
            self._backward.run(roots, run, self._connection)
            if self._connection and not self._thread.compiling
            else run()
        )

    def tracing_failed(self, tracer: str, error: BaseException) -> None:
        if not self._thread.compiling and not was_reported(error) and (connection := self._connected()):
            connection.send(replace(tracing_failure(tracer, error), in_function=self.functions.note_error()))

    def export_failed(self, given: dict[str, Any], error: BaseException) -> None:
        with self.functions.after_export(given, error):
            self.tracing_failed("torch.export", error)

    def _compile(
        self,
        connection: Connection,
        module: Any,
        recording: Recording,
        examples: Sequence[Any],
        compile: Callable[[], Any],
        backward_fakes: Sequence[Any] = (),
    ) -> tuple[Any, Graph]:
        graph = Graph(
            self._announce(connection, module, is_backward=bool(backward_fakes)), recording, connection
        )
        graph.fake_arguments = backward_fakes
        self._graphs.append(graph)
        if connection.options.watch_nan:
            self._nan_watches[graph.number] = NanWatch(graph, self._reported_kinds)
        call = Call(graph, 1, examples)
        call.save()
        graph.compiled_with = (call, identities(examples))
        self._thread.compiling = recording.stage
        try:
            return self._run_watched(call, events.COMPILING, COMPILE, compile), graph
        finally:
            self._thread.compiling, call.arguments = None, ()

    def _load(self, graph: Graph, load: Callable[[], Any]) -> Any:
        return (
            self._run_watched(graph.compiled_with[0], events.RUNNING, LOAD, load)
            if graph.compiled_with
            else load()
        )

    def _call(self, graph: Graph, run: Callable[[], Any], arguments: Sequence[Any]) -> Any:
        connection = self._connected()
        if not connection or (not graph.calls and any(map(tensors.is_fake, arguments))):
            return run()
        if graph.connection is not connection:
            graph.connection, graph.compiled_with = connection, None
        self._backward.finish_abandoned()
        graph.calls += 1
        graph.last_shape_key = graph.recording.shape_key(arguments)
        connection.count_call(graph.number)
        if gpu.is_recording_graph():
            graph.note("the program records it into a CUDA graph, whose replays are not checked")
            return run()
        call = Call(graph, graph.calls, arguments)
        watched = watch.before(call) if (watch := self._nan_watches.get(graph.number)) else None
        try:
            if graph.schedule.includes(call.id.call, arguments):
                outputs = self._save_and_call(call, run)
            else:
                outputs = self._run_watched(call, events.RUNNING, RUN, run)
        except Exception as error:
            if errors.ends_recomputation(error):
                call.finish()
            raise
        if watched:
            watched.after(outputs)
        if not self._backward.follow(call, outputs):
            call.finish()
        return outputs

    def _save_and_call(self, call: Call, run: Callable[[], Any]) -> Any:
        graph = call.graph
        earlier, graph.compiled_with = graph.compiled_with, None
        if (
            earlier
            and earlier[0].saved
            and earlier[1] == identities(call.arguments)
            and graph.recording.stage == "dynamo"
            and not torch.is_inference_mode_enabled()
        ):
            call.case = earlier[0].case
        else:
            call.save()
        compares = call.case if graph.connection.options.accuracy else None
        collectives = None
        if compares and graph.recording.collective_results:
            collectives = CollectiveRecorder(graph.recording, compares, call.blobs)
        outer, self._thread.running = self._thread.running, call
        try:
            with (
                collectives.recording() if collectives else contextlib.nullcontext(),
                reporting_autotuning([call]),
            ):
                outputs = self._run_watched(call, events.RUNNING, RUN, run)
        finally:
            self._thread.running = outer
        if collectives and (case := collectives.case()):
            call.case = case
            graph.connection.send(events.Received(call.id, case))
        if compares:
            call.save_outputs(outputs)
        return outputs

    def _call_as_fallback(
        self,
        recording: Recording,
        backward_fakes: Sequence[Any],
        run: Callable[[], Any],
        arguments: Sequence[Any],
    ) -> Any:
        call = self._thread.running
        if call and call.saved and call.graph.connection.options.accuracy:
            call.save_fallback(recording, arguments)
        with _falling_back_on(recording, backward_fakes or arguments):
            return run()

    def _run_watched(self, call: Call, activity: int, phase: str, function: Callable[[], Any]) -> Any:
        slot = call.graph.connection.slot()
        outer = events.SLOT.unpack(slot)
        events.SLOT.pack_into(slot, 0, *call.id, activity)
        try:
            result = function()
            # Waiting after every call would keep the CPU from running ahead of the GPU.
            if call.saved and activity == events.RUNNING:
                call.graph.recording.synchronize()
            return result
        except Exception as error:
            if phase == COMPILE and errors.is_control_flow(error):
                call.graph.connection.send(events.Withdrawn(call.id))
            elif not errors.ends_recomputation(error):
                call.fail(error, phase, in_function=phase == RUN and self.functions.note_error())
            raise
        finally:
            events.SLOT.pack_into(slot, 0, *outer)


@contextlib.contextmanager
def _falling_back_on(recording: Recording, arguments: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        setattr(error, FALLBACK, (recording, arguments))
        raise
