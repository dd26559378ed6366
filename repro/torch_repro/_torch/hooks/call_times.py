"""Adds up, for `explain`, how the calls of each compiled function spend their time."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import torch

from torch_repro._capture.explanation import FunctionCalls
from torch_repro._torch.compat.compiled_calls import CompiledCall, Ended
from torch_repro._torch.hooks.function_names import identity_of, name_of_compiled

# A process may end without running its exit handlers, so totals are reported on the way too.
_EARLY_CALLS, _REPORT_SECONDS = 32, 1.0


class _RunningCall(threading.local):
    graphs = 0
    in_graphs = compiling = 0.0


class CallTimes:
    """`report` gets a number for each function and its totals so far, which replace those that it got before."""

    def __init__(self, report: Callable[[int, FunctionCalls], None]) -> None:
        self._report, self._running = report, _RunningCall()
        self._functions: dict[Hashable, FunctionCalls] = {}
        self._reported_at = 0.0

    def starting(self, call: CompiledCall) -> Ended:
        if (key := identity_of(call.function)) not in self._functions:
            self._functions[key] = FunctionCalls(*name_of_compiled(call.function))
        totals, running, started = self._functions[key], self._running, time.monotonic()
        running.graphs, running.in_graphs, running.compiling = 0, 0.0, 0.0

        def ended(error: BaseException | None) -> None:
            now = time.monotonic()
            totals.calls += 1
            totals.eager_calls += not running.graphs and not error
            totals.compile_seconds += running.compiling
            totals.graph_seconds += running.in_graphs
            totals.eager_seconds += max(now - started - running.compiling - running.in_graphs, 0)
            if totals.calls <= _EARLY_CALLS or now - self._reported_at > _REPORT_SECONDS:
                self._reported_at = now
                self._report(id(totals), totals)

        return ended

    def note_compiling(self, seconds: float) -> None:
        self._running.compiling += seconds

    def timed(self, compiled: Any) -> Any:
        """Wraps what a backend returned."""

        def run(*arguments: Any) -> Any:
            running, started = self._running, time.monotonic()
            before = running.in_graphs
            try:
                return compiled(*arguments)
            finally:
                running.graphs += 1
                running.in_graphs = before + time.monotonic() - started

        if not isinstance(compiled, torch.nn.Module):
            vars(run).update(getattr(compiled, "__dict__", {}))
        return run if callable(compiled) else compiled

    def report_all(self) -> None:
        for totals in list(self._functions.values()):
            self._report(id(totals), totals)

    def forget(self) -> None:
        """A forked child must not report its parent's calls again."""
        self._functions = {}
