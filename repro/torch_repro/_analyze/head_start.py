"""Takes the first steps of an analysis while capture still checks the call, which leaves a core idle."""

import shutil
import tempfile
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._analyze.background import in_background, is_worth_overlapping
from torch_repro._analyze.runner import AblationRunner
from torch_repro._analyze.tasks import ReplayAblated
from torch_repro._analyze.where import backward_graph_of, is_in_backward_graph
from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.verdict import Observation
from torch_repro._replay import judge
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Pending, Workers


@dataclass(frozen=True)
class _Started:
    task: ReplayAblated
    replay: Pending[Observation]
    backward_graph: Future[Case | None]


class HeadStart:
    """Replays the call that capture compared last a second time, as the analysis of its repro would."""

    def __init__(self, workers: Workers, work: Path) -> None:
        self._workers, self._work = workers, work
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

        def backward_graph() -> Case | None:
            if not is_in_backward_graph(case, judge.observation_of(replay.result()).failure):
                return None
            return backward_graph_of(case, serialized.blobs, self._workers, {})

        self._started = _Started(task, replay, in_background(backward_graph))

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
        runner.backward_graph = started.backward_graph
        runner.adopt(started.replay, task.log)

    def cancel(self) -> None:
        started, self._started = self._started, None
        if started:
            started.replay.cancel()
            place = started.task.log.parent
            started.backward_graph.add_done_callback(lambda _: shutil.rmtree(place, ignore_errors=True))
