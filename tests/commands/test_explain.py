import sys

import pytest

from support.commands import torch_repro

PROGRAM = """\
import torch

@torch.compile(backend="eager", dynamic=False)
def step(x):
    x = x.sin()
    print("halfway")
    return x.sum()

step(torch.ones(2))
step(torch.ones(3))
"""


def explain(tmp_path, text, *flags):
    (tmp_path / "train.py").write_text(text)
    return torch_repro("explain", *flags, "--", sys.executable, "train.py", cwd=tmp_path)


def test_a_passed_limit_fails_and_names_the_line(tmp_path):
    done = explain(tmp_path, PROGRAM, "--max-graph-breaks=0", "--max-recompiles=2")
    assert done.status == 10
    assert done.data["passed_limits"] == ["The program has 1 graph break, more than --max-graph-breaks 0."]
    assert "Graph break at train.py:6 in step" in done.stdout
    assert "of step at train.py:3, called from train.py:10" in done.stdout
    assert len(done.data["graphs"]) == 4


@pytest.mark.slow
def test_within_the_limits_it_passes(tmp_path):
    done = explain(tmp_path, PROGRAM, "--max-graph-breaks=1", "--max-recompiles=2", "--verbose")
    assert done.status == 0
    assert "  sin  train.py:5" in done.stdout and "  guard: " in done.stdout


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [("", (), 0), ("", ("--max-recompiles=0",), 125), ("raise SystemExit(7)", ("--max-recompiles=0",), 7)],
)
def test_a_gate_that_saw_nothing_has_not_passed(tmp_path, text, flags, status):
    done = explain(tmp_path, text, *flags)
    assert done.status == status
    assert "Nothing was compiled." in done.stdout


def test_bad_arguments_get_a_sentence():
    assert "There is no program to run" in torch_repro("explain").stderr
    done = torch_repro("explain", "--max-recompiles=-1", "--", "true")
    assert (done.status, "'-1' is not a whole number" in done.stderr) == (2, True)
