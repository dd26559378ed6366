"""Watches the compiler inside one of the program's processes."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._failures.phases import COMPILE, LOAD, RUN
from torch_repro._torch.case.from_fx import compiled_function_of
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat import errors, hooks, process, tensors
from torch_repro._torch.compat.backends import Backend, Compiled
from torch_repro._torch.hooks.backward import BackwardWatch
from torch_repro._torch.hooks.connection import Connection
from torch_repro._torch.hooks.graphs import FALLBACK, Call, Graph, cannot_be_saved, identities, was_reported
from torch_repro._torch.hooks.tracing_errors import tracing_failure

_never_closed = contextlib.ExitStack()


def activate() -> None:
    if address := os.environ.get(events.ADDRESS_VARIABLE):
        _never_closed.enter_context(watching(address))


@contextlib.contextmanager
def watching(address: str) -> Iterator[None]:
    session = Session(address)
    os.register_at_fork(after_in_child=session.reset)
    with hooks.watching(session), contextlib.closing(session):
        yield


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
        self._thread, self._lock, self._backward = _ThreadState(), threading.Lock(), BackwardWatch()

    def reset(self) -> None:
        """Drops the connection and the state that goes with it. A forked child then connects anew when it needs to."""
        if self._connection:
            self._connection.close()
        self._connection, self._lock, self._backward = None, threading.Lock(), BackwardWatch()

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
        stage, recording = connection.options.stage, None
        reason = "--stage aot needs an ATen graph, and none reached Inductor"
        if stage != "aot" and not (stage == "auto" and hooks.in_compiled_autograd()):
            try:
                recording = Recording(module, examples, "dynamo", backend, fullgraph=fullgraph)
            except Exception as error:
                reason = cannot_be_saved("the graph", compiled_function_of(module), error)
        if not recording:
            return self._compile_watching_aten(connection, compile, reason)
        compiled, graph = self._compile(connection, recording, examples, compile)

        def watched(*arguments: Any) -> Any:
            return self._call(graph, compiled, arguments)

        if not isinstance(compiled, torch.nn.Module):
            vars(watched).update(getattr(compiled, "__dict__", {}))
        return watched if callable(compiled) else compiled

    def _compile_watching_aten(
        self, connection: Connection, compile: Callable[[], Compiled], reason: str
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
                connection.send(events.Compiling(number := next(self._numbers)))
                connection.send(events.Skipped(number, reason))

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
        if replaces_dynamo_graph:
            self._thread.aten_graphs += 1
            compiled, graph = self._compile(connection, recording, examples, compile)
            return compiled, functools.partial(self._call, graph)
        with _falling_back_on(recording, examples):
            return compile(), functools.partial(self._call_as_fallback, recording)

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
        package, graph = self._compile(connection, recording, examples, compile)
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
            connection.send(tracing_failure(tracer, error))

    def _compile(
        self,
        connection: Connection,
        recording: Recording,
        examples: Sequence[Any],
        compile: Callable[[], Any],
    ) -> tuple[Any, Graph]:
        graph = Graph(next(self._numbers), recording, connection)
        connection.send(events.Compiling(graph.number))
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

    def _call(self, graph: Graph, compiled: Compiled, arguments: Sequence[Any]) -> Any:
        connection = self._connected()
        if not connection or (not graph.calls and any(map(tensors.is_fake, arguments))):
            return compiled(*arguments)
        if graph.connection is not connection:
            graph.connection, graph.compiled_with = connection, None
        self._backward.finish_abandoned()
        graph.calls += 1
        call = Call(graph, graph.calls, arguments)
        if not graph.should_check(call.id.call, arguments):
            outputs = self._run_watched(call, events.RUNNING, RUN, compiled, *arguments)
        else:
            outputs = self._save_and_call(call, compiled)
        if not self._backward.follow(call, outputs):
            call.finish()
        return outputs

    def _save_and_call(self, call: Call, compiled: Compiled) -> Any:
        graph = call.graph
        earlier, graph.compiled_with = graph.compiled_with, None
        if (
            earlier
            and earlier[0].saved
            and earlier[1] == identities(call.arguments)
            and graph.recording.stage == "dynamo"
            and not torch.is_inference_mode_enabled()
        ):
            call.saved = True
        else:
            call.save()
        outer, self._thread.running = self._thread.running, call
        try:
            outputs = self._run_watched(call, events.RUNNING, RUN, compiled, *call.arguments)
        finally:
            self._thread.running = outer
        if call.saved and graph.connection.options.accuracy:
            call.save_outputs(outputs)
        return outputs

    def _call_as_fallback(self, recording: Recording, compiled: Compiled, arguments: Sequence[Any]) -> Any:
        call = self._thread.running
        if call and call.saved and call.graph.connection.options.accuracy:
            call.save_fallback(recording, arguments)
        with _falling_back_on(recording, arguments):
            return compiled()

    def _run_watched(
        self, call: Call, activity: int, phase: str, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        slot = call.graph.connection.slot()
        outer = events.SLOT.unpack(slot)
        events.SLOT.pack_into(slot, 0, *call.id, activity)
        try:
            result = function(*arguments)
            process.synchronize()
            return result
        except Exception as error:
            if phase == COMPILE and errors.is_control_flow(error):
                call.graph.connection.send(events.Withdrawn(call.id))
            else:
                call.fail(error, phase)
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
