import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.cases import case_of
from support.commands import torch_repro
from support.written import filed
from torch_repro._analyze.tasks import CompareValues
from torch_repro._capture.options import CaptureOptions
from torch_repro._commands import debug
from torch_repro._commands.analyze import AnalyzeOptions, analyze
from torch_repro._progress import Progress
from torch_repro._replay import stored
from torch_repro._replay.early_pools import EarlyPools, early_pools
from torch_repro._replay.tasks import LowerToAten
from torch_repro._store.manifest import Hardware
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import Launch, machine_isas
from torch_repro._workers.pool import Workers

COUNTING = """
def counting(graph, examples):
    with open({counter!r}, "a") as file:
        count = file.tell()
        file.write("x")
    if {shows}:
        raise LookupError("no kernel")
    return graph.forward

def graph(x):
    relu = x.relu()
    return (relu,)

def inputs(make):
    return [make.randn((2,))]
"""

PROGRAM = """import torch
from support.custom_ops import wrong_when_large

def step(x):
    y = x.abs() + 985
    return y.relu() * 2

compiled = torch.compile(step, backend=wrong_when_large)
for number in range(12):
    compiled(torch.full((3,), float(number)))
"""

WRONG_GRADIENT = """import torch

def step(x):
    y = x.sin()
    return torch.nn.functional.avg_pool2d(y, 3, 2, ceil_mode=True)

torch.compile(step)(torch.randn(1, 1, 6, 6, requires_grad=True)).sum().backward()
"""


def test_one_command_names_the_line_and_keeps_the_minified_form(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    done = torch_repro("debug", "--", sys.executable, "train.py", cwd=tmp_path)
    (repro,), (analysis,) = done.repros, done.data["analyses"]
    assert (done.status, analysis["divergences"][0]["source"]) == (10, "train.py:6"), done.stderr
    assert repro.fresh_minified().manifest.minified.ops_after == 1
    screen = done.stdout.splitlines()[:-1]
    assert any(line.startswith("Where: ") and "train.py:6" in line for line in screen)
    assert len(screen) <= 24


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) == 1, reason="one core has no time to spare")
def test_a_wrong_gradient_is_analyzed_from_what_was_started_during_its_capture(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(WRONG_GRADIENT)
    monkeypatch.chdir(tmp_path)
    tasks, submit = [], Workers.submit
    monkeypatch.setattr(
        Workers, "submit", lambda self, task, *rest: tasks.append(task) or submit(self, task, *rest)
    )
    options = CaptureOptions(out=tmp_path / "repros")
    _, (debugged,) = debug.debug([sys.executable, "train.py"], options, Progress())
    comparison = debugged.analysis[0].comparison
    first = comparison.divergences[0]
    assert (first.place.source, first.backward) == ("train.py:5", True)
    assert comparison.samples and first.kernel_code
    assert [task.minified_cases for task in tasks if isinstance(task, CompareValues)] == [()]
    whole = stored.case_of(Repro.open(debugged.repro)).op_count
    assert [task.case.case().op_count for task in tasks if isinstance(task, LowerToAten)].count(whole) == 1
    one_by_one, _ = analyze(Repro.open(debugged.repro), AnalyzeOptions(jobs=1, max_workarounds=1), Progress())
    for part in ("comparison", "culprit", "workarounds", "trials"):
        assert getattr(debugged.analysis[0], part) == getattr(one_by_one, part), part


@pytest.mark.parametrize(("shows", "is_flaky"), [("count != 1", True), ("count == 0", False)])
def test_a_failure_that_passes_in_the_analysis_is_measured_and_analyzed_again_if_it_is_flaky(
    tmp_path, monkeypatch, shows, is_flaky
):
    counter = tmp_path / "count"
    counter.touch()
    text = COUNTING.format(counter=str(counter), shows=shows)
    repro = filed(tmp_path / "repros", case_of(text, backend={"python": "counting"}))
    seen = []

    def analyze(repro, options, progress):
        seen.append(repro.manifest.attempts)
        return ("an analysis", tmp_path) if repro.manifest.attempts > 1 else None

    monkeypatch.setattr(debug, "analyze", analyze)
    debugged = debug._analyzed(repro, AnalyzeOptions(), Progress())
    assert (bool(debugged.analysis), "It passed" in debugged.error) == (is_flaky, not is_flaky)
    assert [attempts > 1 for attempts in seen] == [False, True][: 1 + is_flaky]
    assert Repro.open(repro).manifest.attempts == seen[-1]


def test_workers_that_were_started_early_are_used_only_where_new_ones_would_be_the_same(tmp_path):
    text = COUNTING.format(counter=str(tmp_path / "count"), shows="True")
    repro = Repro.open(filed(tmp_path / "repros", case_of(text, backend={"python": "counting"})))
    pools, manifest = EarlyPools(Launch.importing_from([Path.cwd()], ""), None, None), repro.manifest
    assert pools.suit(repro)
    for change in (
        {"kind": "hang"},
        {"kind": "slow"},
        {"hardware": Hardware("cuda")},
        {"import_roots": (str(tmp_path),)},
    ):
        assert not pools.suit(replace(repro, manifest=replace(manifest, **change))), change


@pytest.mark.parametrize("isa", machine_isas())
def test_early_workers_suit_a_program_that_is_held_to_one_instruction_set(tmp_path, monkeypatch, isa):
    text = COUNTING.format(counter=str(tmp_path / "count"), shows="True")
    repro = Repro.open(filed(tmp_path / "repros", case_of(text, backend={"python": "counting"})))
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", isa)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    with early_pools() as pools:
        for recorded in machine_isas():
            manifest = replace(repro.manifest, hardware=Hardware("cpu", recorded))
            assert pools.suit(replace(repro, manifest=manifest)) == (recorded == isa)
