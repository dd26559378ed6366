"""A crash that usually has one signal, and sometimes another, is one flaky failure."""

import pytest

from capture.programs import varying_signal
from support.commands import capture, python, torch_repro


@pytest.fixture(scope="module")
def repro(tmp_path_factory):
    root = tmp_path_factory.mktemp("varying_signal")
    # The program aborts, and the first replay has the rare signal.
    (found,) = capture(root / "out", varying_signal.__file__, SIGNALS="ASAAA", TALLY=root / "tally").repros
    return found


def test_capture_records_the_usual_signal_and_that_it_is_flaky(repro):
    assert repro.manifest.signature.signal == "SIGABRT"
    assert repro.manifest.attempts > 2


@pytest.mark.parametrize(
    ("signals", "status"), [("SA", 10), ("S" + "-" * 50, 11)], ids=["returns", "does not"]
)
def test_a_run_waits_for_the_recorded_signal_and_does_not_forget_the_other(repro, tmp_path, signals, status):
    assert torch_repro("run", repro.path, SIGNALS=signals, TALLY=tmp_path / "tally").status == status


@pytest.mark.slow
def test_it_is_minified_and_its_script_waits_too(repro, tmp_path):
    result = torch_repro("minify", repro.path, SIGNALS="SA", TALLY=tmp_path / "tally")
    assert result.data["ops_after"] == 1
    script = repro.path / "minified/standalone.py"
    assert python(script, SIGNALS="SA", TALLY=tmp_path / "second").status == 10


@pytest.mark.slow
def test_a_pass_of_the_replay_that_breaks_the_tie_makes_it_flaky(tmp_path):
    signals = "AS-" + "S" * 30
    (found,) = capture(
        tmp_path / "out", varying_signal.__file__, SIGNALS=signals, TALLY=tmp_path / "tally"
    ).repros
    assert (found.manifest.signature.signal, found.manifest.attempts > 1) == ("SIGSEGV", True)


@pytest.mark.slow
def test_analyze_waits_for_the_recorded_signal(repro, tmp_path):
    result = torch_repro("analyze", repro.path, SIGNALS="SA", TALLY=tmp_path / "tally")
    assert (result.data["layer"], [item["op"] for item in result.data["divergences"]]) == (
        "backend",
        ["relu"],
    )
