"""Where the search gets its answers."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.trace import Trace
from torch_repro._errors import CannotJudge
from torch_repro._failures.phases import SETUP
from torch_repro._failures.verdict import Observation
from torch_repro._replay import judge
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Job, Pending, WorkerExit, Workers

# A worker may be killed once or twice, for memory, without ending the search.
TRIES_WHEN_BROKEN = 3

_POLL_SECONDS = 0.1
# Saving every intermediate value takes longer than the eager run that a timeout was chosen for.
_TRACING_SLOWDOWN = 10


class SearchStopped(Exception):
    """The budget is spent, or the user has asked to stop."""


class Question(Protocol):
    def answer(self) -> Observation: ...

    def cancel(self) -> None: ...


class Oracle(Protocol):
    """`width` is how many questions it works on at once."""

    @property
    def width(self) -> int: ...

    def ask(self, case: Case) -> Question: ...

    def trace(self, case: Case) -> Trace | None:
        """None if the case fails in eager. A tracer that fails for any other reason raises CannotJudge."""

    def aten_forms(self, case: Case) -> list[Case]: ...


@dataclass
class WorkerOracle:
    """Waiting raises Stop once `should_stop` says so."""

    workers: Workers
    blobs: Blobs
    replay_options: ReplayOptions
    timeouts: dict[str, float]
    should_stop: Callable[[], bool]

    @property
    def width(self) -> int:
        return self.workers.count

    def ask(self, case: Case) -> Question:
        return _Asked(
            self,
            judge.submit(
                self.workers, SerializedCase.of(case, self.blobs), self.replay_options, self.timeouts
            ),
        )

    def trace(self, case: Case) -> Trace | None:
        timeouts = {phase: seconds * _TRACING_SLOWDOWN for phase, seconds in self.timeouts.items()}
        job = self._job("torch_repro._torch.worker.tracer:trace_subject", case, timeouts)
        result = self._retried(job, "record its eager values", lambda _: self._fails_in_eager(case))
        if not isinstance(result, Trace):
            return None
        # A result that nothing reads has no name in the text, so the worker has made one up.
        written = zip(SerializedCase.of(case, self.blobs).case().graph.nodes, case.graph.nodes, strict=True)
        names = {theirs.name: ours.name for theirs, ours in written}
        values = {names.get(name, name): value for name, value in result.values.items()}
        writes = {names[name]: memories for name, memories in result.writes.items()}
        return replace(result, values=values, writes=writes)

    def aten_forms(self, case: Case) -> list[Case]:
        job = self._job(
            "torch_repro._torch.worker.lowering:aten_forms", case, self.timeouts, self.replay_options.builds
        )
        # The bug may be a crash or a hang, which ends this job too, after the graphs that came before it.
        result = self._retried(job, "derive its ATen graphs", lambda end: _read(end).outcome != "broken")
        return list((result.provisional or []) if isinstance(result, WorkerExit) else result)

    def wait(self, pending: Pending) -> Any:
        while not self.should_stop():
            with contextlib.suppress(TimeoutError):
                return pending.result(_POLL_SECONDS)
        pending.cancel()
        raise SearchStopped

    def _job(self, function: str, case: Case, timeouts: dict[str, float], *arguments: Any) -> Job:
        serialized = SerializedCase.of(case, self.blobs)
        return Job(function, (serialized, *arguments), timeouts, serialized.code)

    def _retried(self, job: Job, purpose: str, is_due_to_case: Callable[[WorkerExit], bool]) -> Any:
        """Gives the job's result, or a death that the case itself explains."""
        for _ in range(TRIES_WHEN_BROKEN):
            try:
                result = self.wait(self.workers.submit(job))
                if not isinstance(result, WorkerExit) or is_due_to_case(result):
                    return result
                reason = _how_it_ended(result)
            except CannotJudge as error:
                reason = str(error)
        raise CannotJudge(f"The search could not {purpose} in {TRIES_WHEN_BROKEN} tries. {reason}")

    def _fails_in_eager(self, case: Case) -> bool:
        """A plain replay decides, as the tracer has ways of its own to fail."""
        seen = self.ask(case).answer()
        if seen.outcome == "unloadable":
            raise CannotJudge(seen.detail)
        return seen.outcome == "invalid"


def _read(end: WorkerExit) -> Observation:
    return judge.observation_of(replace(end, provisional=None))


def _how_it_ended(end: WorkerExit) -> str:
    # In the setup phase every death reads as the worker's own, and none as the case's.
    return _read(replace(end, phase=SETUP)).detail


@dataclass(frozen=True)
class _Asked:
    oracle: WorkerOracle
    pending: Pending

    def answer(self) -> Observation:
        return judge.observation_of(self.oracle.wait(self.pending))

    def cancel(self) -> None:
        self.pending.cancel()
