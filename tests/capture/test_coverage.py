"""Which calls are checked, and what the summary says of those that are not."""

from pathlib import Path

import pytest

from support.commands import capture, python
from torch_repro._capture.options import CaptureOptions
from torch_repro._errors import ReproError

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("late"), PROGRAMS / "late.py")


def test_each_set_of_parameters_and_each_power_of_ten_is_checked(late):
    origins = sorted((repro.manifest.origin.graph, repro.manifest.origin.call) for repro in late.repros)
    assert (late.status, origins) == (10, [(1, 3), (2, 100)]), late.stderr


def test_the_summary_counts_calls_and_names_graphs(late):
    graphs = [
        (item["name"], item["source"], item["checked"], item["calls"]) for item in late.data["coverage"]
    ]
    assert graphs == [
        ("Block.forward", "late.py:16", 3, 3),
        ("grows", "late.py:26", 3, 120),
        ("checkpointed", "late.py:30", 1, 1),
    ]
    assert (late.data["checked"], late.data["calls"]) == (7, 124)
    assert "7 of 124 calls checked" in late.stdout


def test_what_ran_in_eager_is_listed_with_its_cause(late):
    layer, loop = late.data["uncompiled"]
    assert (layer["name"], layer["source"]) == ("Logging.forward", "late.py:21")
    assert "checkpoint" in layer["reason"] and "late.py:22" in layer["reason"]
    assert (loop["name"], loop["source"]) == ("breaks_in_a_loop", "late.py:34")
    assert "Logging.forward at late.py:21 ran in eager" in late.stdout


def test_every_nth_call_is_checked_and_a_failed_program_is_told_what_to_run(tmp_path):
    program = "import torch\nstep = torch.compile(lambda x: x + 1, backend='eager')\n"
    program += "for _ in range(15): step(torch.ones(2))\nraise SystemExit(3)"
    done = capture(tmp_path, "-c", program, flags=["--every", 6])
    # Calls 1, 6, 10 and 12.
    assert (done.status, done.data["checked"], done.data["calls"]) == (3, 4, 15), done.stderr
    assert "11 calls went unchecked" in done.stdout
    assert "--watch-nan" in done.stdout and "--calls 6:15" in done.stdout


CHECKPOINTED = """
import torch
from torch.utils.checkpoint import checkpoint
from support.custom_ops import wrong_when_large
healthy = torch.compile(lambda x: x.sin().cos(), backend="aot_eager")
faulty = torch.compile(lambda x: x.relu(), backend=wrong_when_large)
for step in range(1, 7):
    for function in (healthy, faulty):
        x = torch.full((3,), 1000.0 if step == 6 else 1.0, requires_grad=True)
        checkpoint(function, x, use_reentrant=False).sum().backward()
"""


def test_a_recomputation_is_no_error_and_does_not_use_up_a_check(tmp_path):
    (program := tmp_path / "job.py").write_text(CHECKPOINTED)
    done = capture(tmp_path / "out", program, flags=["--calls", 2, "--watch-nan"])
    found = [(repro.manifest.kind, repro.manifest.origin.call) for repro in done.repros]
    assert (found, done.reasons) == ([("accuracy", 11)], []), done.stderr
    assert [(graph["checked"], graph["calls"]) for graph in done.data["coverage"]] == [(3, 12)] * 2


@pytest.mark.parametrize(
    "options",
    [{"every": 0}, {"watch_nan": True, "accuracy": False}, {"defer": True, "stop_after_first": True}],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ReproError):
        CaptureOptions(**options)


@pytest.mark.slow
def test_saved_activations_are_freed_as_they_are_without_capture(tmp_path):
    alone = python(PROGRAMS / "activations.py")
    watched = capture(tmp_path, PROGRAMS / "activations.py", flags=["--watch-nan"])
    assert alone.stdout.splitlines() == watched.stdout.splitlines()[:2] == ["[3, 2, 1]"] * 2, watched.stderr
