"""Follows one of the program's processes, and notices when it dies or hangs."""

import contextlib
import functools
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch_repro._capture import events
from torch_repro._capture.check_queue import CheckQueue
from torch_repro._capture.events import CallId
from torch_repro._capture.saved_call import SavedCall
from torch_repro._capture.summary import FunctionCoverage, GraphCoverage, Skip
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import COMPILE, RUN
from torch_repro._logs import log
from torch_repro._store.manifest import Signature
from torch_repro._workers.channel import Channel


class WatchedProcess:
    """One of the program's processes, with its calls that are saved and not yet checked."""

    def __init__(
        self, channel: Channel, checks: CheckQueue, spool: Path, on_waiting: Callable[[], None]
    ) -> None:
        self.pid: int | None = None
        self.ended = self.is_waiting = False
        self._spool, self._on_waiting = spool, on_waiting
        self._checks, self._channel, self._builder = checks, channel, checks.builder
        self._calls: dict[CallId, SavedCall] = {}
        self._returned: set[CallId] = set()
        self._slots: dict[Path, tuple[tuple[int, ...], float]] = {}
        self._graphs: dict[int, GraphCoverage] = {}
        self._counters: Path | None = None
        self._repros: list[Path] = []
        self._rank: int | None = None
        self._outlived_capture = False
        self._functions: dict[int, FunctionCoverage] = {}
        self._saved_functions: dict[int, events.FunctionSnapshot] = {}
        # What to say of the errors in a compiled function, unless its own check makes a repro of them.
        self._held_reports: list[Callable[[], None]] = []
        self._last_error: SavedCall | None = None

    def listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._handle(self._channel.receive())
        self.ended = True
        self._channel.close()
        self._count_calls()
        if not self._outlived_capture and not self._checks.stopped:
            for graph, number, activity in map(_read_slot, list(self._slots)):
                if activity != events.IDLE:
                    self._on_crash(CallId(graph, number), activity)
        for call in [call for call in self._calls.values() if call.id in self._returned]:
            self._check(call)
        self._check_saved_functions()
        self._release_reports()

    def _count_calls(self) -> None:
        counts: list[int] = []
        with contextlib.suppress(OSError):
            counts = memoryview(self._counters.read_bytes()).cast("q").tolist() if self._counters else []
        total = sum(counts)
        for number, graph in self._graphs.items():
            counted = counts[number] if number < len(counts) else 0
            # Compiling is part of the first call, even if the graph never ran.
            graph.calls = counted or 1
            total += graph.calls - counted if number < events.COUNTERS else 0
        self._builder.count_calls(total)

    def stop_listening(self) -> None:
        """Stops listening to the process. What it has already sent is still read."""
        with contextlib.suppress(OSError, TypeError):
            self._outlived_capture = _is_running(self.pid)
            self._channel.socket.shutdown(socket.SHUT_RD)

    def _handle(self, event: Any) -> None:
        checks = self._checks
        log.debug("Process %s reports %s.", self.pid, type(event).__name__)
        match event:
            case events.Hello():
                self.pid, self._launch = event.pid, event.launch
                self._channel.send((checks.options, self._spool))
            case events.Watching(slot):
                self._slots[slot] = ((), 0.0)
            case events.Counting(counters):
                self._counters = counters
            case events.Compiling(graph, name, source, rank):
                self._graphs[graph], self._rank = GraphCoverage(graph, rank, name, source), rank
                self._builder.add_graph(self._graphs[graph])
            case events.Withdrawn(call):
                self._builder.remove_graph(self._graphs.pop(call.graph))
                if withdrawn := self._calls.pop(call, None):
                    withdrawn.delete()
            case events.RanInEager(what):
                self._builder.add_uncompiled(what)
            case events.Saved():
                self._on_saved(event)
            case events.Returned(call, outputs) if call in self._calls:
                self._calls[call].outputs = outputs
                self._returned.add(call)
            case events.Received(call, case) if call in self._calls:
                snapshots = self._calls[call].snapshots
                snapshots[0] = replace(snapshots[0], case=case)
            case events.Autotuned(call, configs) if call in self._calls:
                self._calls[call].autotuned |= configs
            case events.SawNonFinite(call, value) if call in self._calls:
                self._calls[call].non_finite = value
            case events.CallingFunction(function, name, source, rank):
                self._functions[function], self._rank = FunctionCoverage(name, source, rank), rank
                self._builder.summary.functions.append(self._functions[function])
            case events.FunctionSaved(function, snapshot):
                self._saved_functions[function] = snapshot
            case events.CheckFunction():
                if not checks.defers(self._check_function(event)):
                    self._wait_for_checks()
                self._channel.send(None)
            case events.FunctionEnded():
                self._release_reports()
            case events.Settle():
                self._check_saved_functions()
                self._wait_for_checks()
                self._channel.send(list(dict.fromkeys(self._repros)))
                self._repros.clear()
            case events.Differentiating(call, compiled_autograd) if call in self._calls:
                self._calls[call].backward, self._calls[call].compiled_autograd = True, compiled_autograd
            case events.Finished(call):
                if finished := self._calls.pop(call, None):
                    self._check(finished)
                    if not checks.defers(finished):
                        self._wait_for_checks()
                self._channel.send(None)
            case events.Failed(call, failure, True) if call in self._calls:
                saved = self._calls.pop(call)
                self._submit(saved, functools.partial(self._check_gpu_suspect, saved, failure))
            case events.Failed(call, failure) if call in self._calls:
                saved = self._calls.pop(call)
                if event.in_function:
                    saved.held_reports, self._last_error = self._held_reports, saved
                self._submit(saved, functools.partial(checks.checker.check_failure, saved, failure))
            case events.TracingFailed(reason, snapshot, in_function):
                traced = SavedCall(CallId(0, 1), self._spool, self._launch, [snapshot] if snapshot else [])
                report = functools.partial(checks.checker.check_tracing_error, traced, reason, self._rank)
                if in_function:
                    self._held_reports.append(report)
                    self._last_error = traced
                else:
                    checks.submit(traced, report, last_use=False)
            case events.Skipped(graph, reason, unchecked):
                self._builder.skip(Skip(reason, graph, self._rank, unchecked))

    def _check_saved_functions(self) -> None:
        for function, snapshot in list(self._saved_functions.items()):
            self._check_function(events.CheckFunction(function, snapshot))

    def _check_function(self, event: events.CheckFunction) -> SavedCall:
        snapshot = event.snapshot if isinstance(event.snapshot, events.FunctionSnapshot) else None
        if snapshot and not event.error:
            self._saved_functions.pop(event.function, None)
        number = snapshot.calls[-1] if snapshot else 1
        saved = SavedCall(
            CallId(0, number), event.spent or self._spool / "unused", self._launch, function=snapshot
        )
        held = self._held_reports
        self._last_error = saved if event.error else self._last_error

        def check() -> None:
            self._checks.function_checker.check(saved, self._functions[event.function], event)
            self._repros += saved.repros
            if saved.repros and event.error:
                held.clear()

        self._checks.submit(saved, check, last_use=bool(event.spent))
        return saved

    def _release_reports(self) -> None:
        """Queues the reports that were held back. They come after the checks that add to them or withdraw them."""
        held, self._held_reports = self._held_reports, []
        if self._last_error:
            self._checks.submit(self._last_error, lambda: [report() for report in held], last_use=False)
        self._last_error = None

    def _wait_for_checks(self) -> None:
        self.is_waiting = True
        self._on_waiting()
        self._checks.wait()
        self.is_waiting = False
        self._on_waiting()

    def _on_saved(self, event: events.Saved) -> None:
        checks, self._rank = self._checks, event.snapshot.rank
        if event.replacing or event.call not in self._calls:
            coverage = self._graphs.get(event.call.graph)
            self._calls[event.call] = SavedCall(event.call, event.directory, self._launch, coverage=coverage)
        call = self._calls[event.call]
        if len(call.snapshots) < 2:
            call.snapshots.append(event.snapshot)
        if checks.options.accuracy and not checks.defers(call):
            checks.submit(
                call, lambda: checks.checker.workers_for(self._launch, event.snapshot), last_use=False
            )

    def _check(self, call: SavedCall) -> None:
        checks, options = self._checks, self._checks.options

        def check() -> None:
            if options.accuracy:
                checks.checker.check(call)
            else:
                self._builder.count_checked(call.id.call, call.coverage)
            # What a wrong graph costs does not matter yet.
            if options.performance and not call.repros:
                checks.cost_checker.check(call)

        if options.accuracy or options.performance:
            self._submit(call, check)
        else:
            checks.submit(call, check, urgent=True)

    def _submit(self, call: SavedCall, check: Callable[[], object]) -> None:
        def check_and_note_repros() -> None:
            check()
            self._repros += call.repros

        self._checks.submit(call, check_and_note_repros)

    def _check_gpu_suspect(self, saved: SavedCall, failure: Failure) -> None:
        if not self._checks.checker.check_failure(saved, failure, is_confirmed=lambda: False):
            graph, call = saved.id
            reason = (
                f"the GPU reported a fault ({failure.message}) in or after call {call}, which was not saved, and a "
                f"replay with made-up values passes. A rerun with --calls {max(call - 2, 1)}:{call} saves the real ones"
            )
            self._builder.skip(Skip(reason, graph, self._rank))

    def _suspects(self, call: CallId, activity: int) -> list[SavedCall]:
        if activity == events.BACKWARD:
            return [saved for saved in reversed(list(self._calls.values())) if saved.backward]
        return [self._calls[call]] if call in self._calls else []

    def _on_crash(self, call: CallId, activity: int) -> None:
        name = self._checks.crash_signal()
        phase = COMPILE if activity == events.COMPILING else RUN
        failure = Failure("crash", Signature(phase, signal=name or ""), f"The process died of {name}")
        suspects = [self._calls.pop(saved.id) for saved in self._suspects(call, activity)]
        self._check_suspects(call, activity, suspects, failure, lambda: bool(name))

    def look_for_hang(self, timeout: float) -> None:
        if self.ended:
            return
        for slot, (seen, since) in list(self._slots.items()):
            now = _read_slot(slot)
            if now != seen:
                self._slots[slot] = (now, time.monotonic())
            elif now[2] != events.IDLE and time.monotonic() - since > timeout:
                self._slots[slot] = (now, float("inf"))
                self._on_hang(slot, now)

    def _on_hang(self, slot: Path, stuck: tuple[int, ...]) -> None:
        """Replays a call that has passed the timeout. The program runs on meanwhile, since a compile may be slow."""
        call, activity = CallId(*stuck[:2]), stuck[2]
        phase = COMPILE if activity == events.COMPILING else RUN
        failure = Failure("hang", Signature(phase), f"The process hung in the {phase} phase")

        def still_stuck() -> bool:
            time.sleep(self._checks.options.timeout or 0)
            return not self.ended and _read_slot(slot) == stuck

        self._check_suspects(call, activity, self._suspects(call, activity), failure, still_stuck)

    def _check_suspects(
        self,
        call: CallId,
        activity: int,
        suspects: list[SavedCall],
        failure: Failure,
        is_confirmed: Callable[[], bool],
    ) -> None:
        def check() -> None:
            # Only the last suspect is blamed for a failure that no replay shows.
            found = any(
                self._checks.checker.check_failure(
                    saved, failure, is_confirmed=is_confirmed if saved is suspects[-1] else lambda: False
                )
                for saved in suspects
            )
            if not found and (not failure.traits.is_timeout or is_confirmed()):
                verb = "hung" if failure.traits.is_timeout else "ended"
                where = "the backward pass after call" if activity == events.BACKWARD else "call"
                rerun = f"--calls {max(call.call - 10, 1)}:{call.call}"
                advice = "" if suspects else f", whose inputs were not saved; a rerun with {rerun} saves them"
                self._builder.skip(
                    Skip(f"the process {verb} in {where} {call.call}{advice}", call.graph, self._rank)
                )
                found = True
            if found and failure.traits.is_timeout:
                self._checks.stop()

        snapshots = [snapshot for saved in suspects for snapshot in saved.snapshots]
        # A program that hangs does not end until this check has ended it.
        self._checks.submit(
            SavedCall(call, Path(), self._launch, snapshots),
            check,
            last_use=False,
            urgent=failure.traits.is_timeout,
        )


def _read_slot(slot: Path) -> tuple[int, ...]:
    try:
        return events.SLOT.unpack(slot.read_bytes())
    except OSError:
        return (0, 0, events.IDLE)


def _is_running(pid: int | None) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False
