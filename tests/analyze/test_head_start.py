"""The replay that `debug` starts while capture still checks a call."""

from dataclasses import replace

import pytest

from support.cases import case_of
from support.in_process import replays_here  # noqa: F401
from torch_repro._analyze.head_start import HeadStart
from torch_repro._analyze.runner import AblationRunner
from torch_repro._failures.failure import Failure
from torch_repro._progress import Progress
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature
from torch_repro._workers.pool import Workers

pytestmark = pytest.mark.usefixtures("replays_here")

GRAPH = """
import support.miscompiling

def graph(x):
    y = x.{}()
    return (y,)

def inputs(make):
    return [make.randn((4,))]
"""
WRONG = Failure("accuracy", Signature("run"), "wrong")
OPTIONS = ReplayOptions(compiles=True, locate=False, recorded=WRONG)


def case_with(op):
    return case_of(GRAPH.format(op), backend={"python": "support.miscompiling.relu"})


@pytest.mark.parametrize(
    ("started", "changes", "is_used"),
    [
        (["relu"], {}, True),
        (["sin", "relu"], {}, True),
        (["relu", "sin"], {}, False),
        (["relu"], {"replay_options": replace(OPTIONS, strict=True)}, False),
        (["relu"], {"timeouts": {"run": 60}}, False),
    ],
)
def test_it_is_used_once_and_only_in_place_of_the_same_replay(
    tmp_path, monkeypatch, started, changes, is_used
):
    workers, tasks = Workers(), []
    workers.count, submit = 2, workers.submit
    monkeypatch.setattr(workers, "submit", lambda task, timeouts=None: tasks.append(task) or submit(task))
    head_start = HeadStart(workers, tmp_path)
    for op in started:
        head_start.start(case_with(op), Blobs((tmp_path,)), ReplayOptions(compiles=True))
    for replays in (0 if is_used else 1, 1):
        runner = AblationRunner(
            workers, Blobs((tmp_path,)), case_with("relu"), WRONG, OPTIONS, {}, 1, tmp_path, Progress()
        )
        tasks.clear()
        head_start.hand_over(runner := replace(runner, **changes))
        assert (runner.trial().verdict.value, len(tasks)) == ("reproduced", replays)
