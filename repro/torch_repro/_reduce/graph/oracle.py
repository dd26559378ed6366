"""Asks workers what the search and its passes need to know about a graph."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.trace import Trace
from torch_repro._errors import CannotJudge, InternalError, MachineFault, ReproError
from torch_repro._failures.phases import SETUP
from torch_repro._failures.retries import retry_after_machine_faults
from torch_repro._failures.verdict import Observation
from torch_repro._replay import judge
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import LowerToAten, RecordValues, Replay
from torch_repro._search.domain import Oracle, PendingReplay, SearchStopped
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Pending, Workers
from torch_repro._workers.task import Result, WorkerExit

_POLL_SECONDS = 0.1
# Saving every intermediate value takes longer than the eager run that a timeout was chosen for.
_TRACING_SLOWDOWN = 10


class GraphOracle(Oracle[Case], Protocol):
    """Replays graphs, and finds out what the passes need to know about one."""

    def trace(self, case: Case) -> Trace | None:
        """Records the values of an eager run, or returns None if the case fails in eager.

        A tracer that fails for any other reason raises an error.
        """

    def aten_cases(self, case: Case) -> list[Case]: ...


@dataclass
class WorkerOracle:
    """The `GraphOracle` that uses worker processes. Waiting raises SearchStopped once `should_stop` returns true."""

    workers: Workers
    blobs: Blobs
    replay_options: ReplayOptions
    timeouts: dict[str, float]
    should_stop: Callable[[], bool]

    @property
    def width(self) -> int:
        return self.workers.count

    def ask(self, case: Case) -> PendingReplay:
        task = Replay(SerializedCase.of(case, self.blobs), self.replay_options)
        return _SubmittedReplay(self, self.workers.submit(task, self.timeouts))

    def trace(self, case: Case) -> Trace | None:
        serialized = SerializedCase.of(case, self.blobs)
        result = retry_after_machine_faults(
            lambda _: self._record_values(case, serialized), "record its eager values"
        )
        if result is None:
            return None
        # A result that nothing reads has no name in the text, so the worker has made one up.
        written = zip(serialized.case().graph.nodes, case.graph.nodes, strict=True)
        names = {theirs.name: ours.name for theirs, ours in written}
        values = {names.get(name, name): value for name, value in result.values.items()}
        writes = {names[name]: memories for name, memories in result.writes.items()}
        return replace(result, values=values, writes=writes)

    def aten_cases(self, case: Case) -> list[Case]:
        task = LowerToAten(SerializedCase.of(case, self.blobs), self.replay_options.last_step == "run")

        def lower(attempt: int) -> list[Case]:
            result = self.wait(self.workers.submit(task, self.timeouts))
            if not isinstance(result, WorkerExit):
                return result
            # The bug may be a crash or a hang, which ends this task too, after the graphs that came before it.
            judge.explain_exit(result).unless_broken()
            return result.provisional or []

        return retry_after_machine_faults(lower, "derive its ATen graphs")

    def wait(self, pending: Pending[Result]) -> Result | WorkerExit[Result]:
        while not self.should_stop():
            with contextlib.suppress(TimeoutError):
                return pending.result(_POLL_SECONDS)
        pending.cancel()
        raise SearchStopped

    def _record_values(self, case: Case, serialized: SerializedCase) -> Trace | None:
        timeouts = {phase: seconds * _TRACING_SLOWDOWN for phase, seconds in self.timeouts.items()}
        problem: ReproError
        try:
            result = self.wait(self.workers.submit(RecordValues(serialized), timeouts))
            if not isinstance(result, WorkerExit):
                return result
            # In the setup phase every exit reads as the worker's own, and none as the case's.
            problem = MachineFault(judge.explain_exit(replace(result, phase=SETUP)).detail)
        except InternalError as error:
            problem = error
        if self._fails_in_eager(case):
            return None
        raise problem

    def _fails_in_eager(self, case: Case) -> bool:
        """Whether the case itself fails in eager. A plain replay decides, as the tracer has ways of its own to fail."""
        seen = self.ask(case).answer().unless_broken()
        if seen.outcome == "unloadable":
            raise CannotJudge(seen.detail)
        return seen.outcome == "invalid"


@dataclass(frozen=True)
class _SubmittedReplay:
    oracle: WorkerOracle
    pending: Pending[Observation]

    def answer(self) -> Observation:
        return judge.observation_of(self.oracle.wait(self.pending))

    def cancel(self) -> None:
        self.pending.cancel()
