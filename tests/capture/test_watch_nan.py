"""`--watch-nan` tells the compiler's NaNs from the program's own, in one run."""

from pathlib import Path

import pytest

from support.commands import capture, python
from torch_repro._torch.hooks.nan_watch import _Onsets

PROGRAM = Path(__file__).parent / "programs" / "nans.py"


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    done = capture(tmp_path_factory.mktemp("nans"), PROGRAM, flags=["--watch-nan"])
    assert (done.status, done.reasons) == (10, []), done.stderr
    return done


def line_with(text):
    (number,) = (n for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if text in line)
    return f"nans.py:{number}"


def test_a_late_nan_is_saved_with_its_inputs_as_they_were(done):
    import torch_repro

    repro = done.repros[0]
    assert (repro.manifest.origin.call, repro.manifest.verified) == (5, True)
    assert torch_repro.load(repro.path).inputs()[0].unique().tolist() == [4]


def test_a_gradient_that_overflows_only_with_the_programs_own_gradients_gives_a_repro(done):
    _, repro = done.repros
    assert (repro.manifest.origin.call, repro.manifest.verified) == (3, True)
    assert "gradient" in repro.manifest.summary


def test_what_eager_does_too_is_named_by_its_line(done):
    forward, gradient, mask = done.data["non_finite"]
    assert (forward["call"], forward["source"]) == (4, line_with("scores.softmax"))
    assert f"comes from an infinity in `masked_fill` at {line_with('x < 0')}" in forward["detail"]
    assert (gradient["call"], gradient["source"]) == (2, line_with("shifted.abs"))
    assert (mask["call"], mask["source"]) == (1, line_with("x > 0"))


def test_a_mask_and_an_inherited_nan_set_off_no_checks(done):
    checked = {graph["name"]: graph["checked"] for graph in done.data["coverage"]}
    assert (checked["mask"], checked["downstream"], checked["own_forward"]) == (1, 1, 2)


def test_the_job_is_not_changed(done):
    assert done.stdout.splitlines()[0] == python(PROGRAM).stdout.strip()


def test_a_value_that_keeps_coming_back_is_checked_ever_more_rarely():
    onsets, place = _Onsets(), ("gradient", 0, "an infinity")
    checked = [call for call in range(1, 400) if onsets.due({place} if call % 2 else set())[0]]
    assert checked == [1, 3, 5, 19, 199]
