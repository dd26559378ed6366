"""A crash that usually has one signal, and sometimes another, is one flaky failure."""

import signal

import pytest

from capture.programs import varying_signal
from support.commands import capture, python, torch_repro
from torch_repro._cli.main import main
from torch_repro._failures.verdict import Observation
from torch_repro._replay.tasks import Replay
from torch_repro._store.repro import Repro
from torch_repro._workers.task import WorkerExit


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
    # The workers share the tally, so with a shorter turn one of them could draw the rare signal every time.
    result = torch_repro("minify", repro.path, SIGNALS="SAAAA", TALLY=tmp_path / "tally")
    assert result.data["ops_after"] == 1
    script = repro.path / "minified/standalone.py"
    assert python(script, SIGNALS="SA", TALLY=tmp_path / "second").status == 10


def test_the_other_signal_in_the_confirmation_does_not_make_a_larger_case_the_result(repro, answer, tmp_path):
    confirmations = iter([signal.SIGSEGV] * (repro.manifest.attempts - 1))

    def crash(task):
        if not isinstance(task, Replay) or "relu" not in [node.op for node in task.case.case().graph.nodes]:
            return None
        number = next(confirmations, signal.SIGABRT) if task.options.locate else signal.SIGABRT
        return WorkerExit("run", -number, "")

    answer(crash)
    assert main(["minify", str(repro.path), "--out", str(tmp_path / "out")]) == 0
    record = Repro.open(tmp_path / "out").manifest.minified
    assert (record.ops_after, record.complete) == (1, True)


def test_a_confirmation_does_not_forget_the_other_signal_when_its_retries_pass(
    repro, answer, tmp_path, capsys
):
    def crash(task):
        if not isinstance(task, Replay) or "relu" not in [node.op for node in task.case.case().graph.nodes]:
            return None
        if task.alone:
            return WorkerExit("run", -signal.SIGSEGV, "")
        return Observation("passed") if task.options.locate else WorkerExit("run", -signal.SIGABRT, "")

    answer(crash)
    assert main(["minify", str(repro.path), "--out", str(tmp_path / "out")]) == 12
    assert "but another: The process died of SIGSEGV" in capsys.readouterr().err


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
