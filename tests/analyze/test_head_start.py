"""The replay that `debug` starts while capture still checks a call."""

from dataclasses import replace

import pytest

from support.cases import case_of
from support.in_process import replays_here  # noqa: F401
from torch_repro._analyze.head_start import HeadStart
from torch_repro._analyze.runner import AblationRunner
from torch_repro._analyze.tasks import CompareValues, ReplayAblated
from torch_repro._analyze.where import locate
from torch_repro._case.cut import cut
from torch_repro._failures.failure import Failure
from torch_repro._progress import Progress
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._replay.early_pools import EarlyPools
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
    head_start = HeadStart(EarlyPools(None, workers, None), tmp_path)
    for op in started:
        head_start.start(case_with(op), Blobs((tmp_path,)), ReplayOptions(compiles=True))
    for replays in (0 if is_used else 1, 1):
        runner = AblationRunner(
            workers, Blobs((tmp_path,)), case_with("relu"), WRONG, OPTIONS, {}, 1, tmp_path, Progress()
        )
        tasks.clear()
        head_start.hand_over(runner := replace(runner, **changes))
        assert runner.trial().verdict.value == "reproduced"
        assert sum(isinstance(task, ReplayAblated) for task in tasks) == replays


CHAIN = """
import support.miscompiling

def graph(x):
    sin = x.sin()  # model.py:1
    relu = sin.relu()  # model.py:2
    cos = relu.cos()  # model.py:3
    return (cos,)

def inputs(make):
    return [make.randn((4,))]
"""


@pytest.mark.parametrize(("kept", "comparisons"), [({"relu"}, 1), ({"sin", "relu"}, 2)])
def test_values_are_compared_again_only_if_the_minified_form_hides_one(
    tmp_path, monkeypatch, kept, comparisons
):
    workers, tasks = Workers(), []
    workers.count, submit = 2, workers.submit
    monkeypatch.setattr(workers, "submit", lambda task, timeouts=None: tasks.append(task) or submit(task))
    case, blobs = case_of(CHAIN, backend={"python": "support.miscompiling.relu"}), Blobs((tmp_path,))
    plain = AblationRunner(workers, blobs, case, WRONG, OPTIONS, {}, 1, tmp_path, Progress())
    trace = WorkerOracle(workers, blobs, OPTIONS, {}, lambda: False).trace(case)
    minified = [replace(plain, case=cut(case, trace, kept))]
    head_start = HeadStart(EarlyPools(None, workers, None), tmp_path)
    head_start.start(case, blobs, ReplayOptions(compiles=True))
    head_start.hand_over(early := replace(plain))
    found = locate(early, minified, [])
    assert sum(isinstance(task, CompareValues) for task in tasks) == comparisons
    assert found.samples and found == locate(plain, minified, [])
