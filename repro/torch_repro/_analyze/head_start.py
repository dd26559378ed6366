"""Takes the first steps of an analysis while capture still checks the call, which leaves a core idle."""

import shutil
import tempfile
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._analyze.background import in_background, is_worth_overlapping
from torch_repro._analyze.runner import AblationRunner, EarlyComparison
from torch_repro._analyze.tasks import CompareValues, ReplayAblated
from torch_repro._analyze.where import graph_to_compare
from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.verdict import Observation
from torch_repro._replay import judge
from torch_repro._replay.early_pools import EarlyPools
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import Repro
from torch_repro._workers.pool import Pending


@dataclass(frozen=True)
class _Started:
    task: ReplayAblated
    replay: Pending[Observation]
    comparison: Future[EarlyComparison | None]


class HeadStart:
    """Replays the call that capture compared last a second time, and compares its values if the result is wrong.

    The analysis of its repro would take the same steps.
    """

    def __init__(self, pools: EarlyPools, work: Path) -> None:
        self._pools, self._workers, self._work = pools, pools.warm, work
        self._started: _Started | None = None

    def start(self, case: Case, blobs: Blobs, options: ReplayOptions) -> None:
        self.cancel()
        if case.device != "cpu" or not is_worth_overlapping(self._workers, case):
            return
        # Capture deletes its own blobs once the call is checked.
        try:
            place = Path(tempfile.mkdtemp(dir=self._work))
            for digest in case.blobs:
                blobs.copy(digest, place)
        except OSError:
            # A full temporary folder must not cost the check itself.
            return
        serialized = SerializedCase.of(case, Blobs((place,)))
        task = ReplayAblated(serialized, replace(options, locate=False), "", place / "trial.jsonl")
        replay = self._workers.submit(task)

        def compare() -> EarlyComparison | None:
            failure = judge.observation_of(replay.result()).failure
            if not failure or not failure.traits.is_wrong_result:
                return None
            compared = graph_to_compare(case, failure, serialized.blobs, self._workers, {})
            comparing = CompareValues(SerializedCase.of(compared, serialized.blobs), ())
            return EarlyComparison(compared, self._workers.submit(comparing))

        self._started = _Started(task, replay, in_background(compare))

    def pools_for(self, repro: Repro) -> EarlyPools | None:
        """Gives the workers if they suit the repro. Otherwise it ends what they have begun."""
        if self._pools.suit(repro):
            return self._pools
        self.cancel()
        return None

    def hand_over(self, runner: AblationRunner) -> None:
        """Gives the runner what was started, if that is the very replay which it would start with."""
        if not (started := self._started):
            return
        task = started.task
        is_same = task.case == SerializedCase.of(runner.case, task.case.blobs)
        if not is_same or runner.timeouts or task.options != replace(runner.replay_options, recorded=None):
            self.cancel()
            return
        self._started = None
        runner.blobs = Blobs((*runner.blobs.directories, *task.case.blobs.directories))
        runner.early_comparison = started.comparison
        runner.adopt(started.replay, task.log)

    def cancel(self) -> None:
        started, self._started = self._started, None
        if started:
            started.replay.cancel()
            started.comparison.add_done_callback(lambda done: _discard(done, started.task.log.parent))


def _discard(comparison: Future[EarlyComparison | None], place: Path) -> None:
    if not comparison.exception() and (early := comparison.result()):
        early.pending.cancel()
    shutil.rmtree(place, ignore_errors=True)
