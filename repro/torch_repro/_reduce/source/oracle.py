"""Asks workers what a case of the stage `source` does."""

import concurrent.futures
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from torch_repro._errors import MachineFault
from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import retry_after_machine_faults
from torch_repro._failures.verdict import Observation
from torch_repro._replay import judge
from torch_repro._replay.source_tasks import (
    LOST_EXCEPTION,
    RecordExpressions,
    ReplaySource,
    SaveCallees,
    SeenValue,
)
from torch_repro._search.domain import Oracle, SearchStopped
from torch_repro._source.case import SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Pending, Workers
from torch_repro._workers.task import Result, Task, WorkerExit

_POLL_SECONDS = 0.1


class SourceOracle(Oracle[SourceCase], Protocol):
    def callees(self, case: SourceCase) -> list[SourceCase]: ...

    def values(self, case: SourceCase) -> dict[int, SeenValue]: ...


@dataclass
class WorkerOracle:
    """`expected` is the failure that is being reduced, and `seeded` has the generators that its original seeds.

    A candidate that has lost a seed which it needs gives other values in each run, and may fail by chance.
    """

    workers: Workers
    blobs: Blobs
    expected: Failure
    check_str: str
    timeouts: dict[str, float]
    seeded: tuple[str, ...]
    should_stop: Callable[[], bool] = lambda: False

    @property
    def width(self) -> int:
        return self.workers.count

    def ask(self, case: SourceCase) -> "_PendingReplay":
        compares = self.expected.traits.is_wrong_result
        task = ReplaySource(case, self.blobs, compares, self.check_str, self.seeded)
        return _PendingReplay(self, self.workers.submit(task, self.timeouts))

    def callees(self, case: SourceCase) -> list[SourceCase]:
        return self._inspect(SaveCallees(case, self.blobs)) or []

    def values(self, case: SourceCase) -> dict[int, SeenValue]:
        return self._inspect(RecordExpressions(case, self.blobs)) or {}

    def _inspect(self, task: Task[Result]) -> Result | None:
        def attempt(number: int) -> Result | None:
            result = self.wait(self.workers.submit(task, self.timeouts))
            if not isinstance(result, WorkerExit):
                return result
            if (seen := judge.explain_exit(result)).outcome == "broken":
                raise MachineFault(seen.detail)
            return None

        return retry_after_machine_faults(attempt, "run it in plain Python")

    def wait(self, pending: Pending[Result]) -> Result | WorkerExit[Result]:
        while not self.should_stop():
            try:
                return pending.result(_POLL_SECONDS)
            except concurrent.futures.TimeoutError:
                continue
        pending.cancel()
        raise SearchStopped


@dataclass
class _PendingReplay:
    oracle: WorkerOracle
    pending: Pending[Observation]

    def answer(self) -> Observation:
        seen = judge.observation_of(self.oracle.wait(self.pending))
        # A cut often makes plain Python raise, and Dynamo may skip the statement that does. That is another bug.
        if seen.failure and _lost_exception(seen.failure) != _lost_exception(self.oracle.expected):
            return Observation("invalid", detail=seen.failure.summary)
        return replace(seen, notes=())

    def cancel(self) -> None:
        self.pending.cancel()


def _lost_exception(failure: Failure) -> bool:
    return any(cause.ops == (LOST_EXCEPTION,) for cause in failure.signature.causes)
