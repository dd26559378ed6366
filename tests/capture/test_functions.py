"""Dynamo's own failures, from capture to export."""

import shutil
import socket
from pathlib import Path

import pytest

from support import bugs
from support.commands import capture, python, torch_repro

PROGRAM = Path(__file__).with_name("programs") / "functions.py"


def line_of(remark):
    number = next(n for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if remark in line)
    return f"functions.py:{number}"


def captured_and_gone(place, scenario, *flags):
    """Captures a copy of the program, which is then deleted."""
    copy = Path(shutil.copy(PROGRAM, place))
    done = capture(place / "repros", copy, scenario, flags=flags)
    copy.unlink()
    return done


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    done = captured_and_gone(tmp_path_factory.mktemp("cached"), "cached")
    (repro,) = done.repros
    assert (done.status, done.reasons) == (10, [])
    return repro, torch_repro("minify", repro.path).data


def test_a_wrong_global_is_a_repro_with_a_gate_that_needs_no_program(cached):
    repro, _ = cached
    assert (repro.manifest.stage, repro.manifest.kind) == ("source", "accuracy")
    assert "`LEDGER_OF_ACME` is wrong: eager has 1 item, compiled 2 items" in repro.manifest.summary
    assert (repro.path / "BUILD.bazel").exists()
    assert python(repro.path / "repro.py").status == 10
    assert torch_repro("gate", repro.path).status == 0
    assert torch_repro("status", repro.path.parent).data["repros"][0]["minified"] == "fresh"


def test_it_minifies_to_a_short_script_without_the_model(cached):
    repro, result = cached
    script = repro.path / "minified/standalone.py"
    assert result["complete"]
    assert result["lines_after"] <= 13 < result["lines_before"]
    assert len(script.read_text().splitlines()) <= 30
    assert "Pricer" not in script.read_text()
    assert [python(script, TORCH_COMPILE_DISABLE=off).status for off in (0, 1)] == [10, 0]


def test_an_export_has_none_of_the_users_words_or_numbers(cached, tmp_path):
    done = torch_repro("export", cached[0].path, "--out", tmp_path / "shared")
    texts = " ".join(path.read_text() for path in (tmp_path / "shared").iterdir()).lower()
    assert [word for word in ("acme", "currency", "converted", "1.07", "functions.py") if word in texts] == []
    assert done.data["kept"].keys() == {"code", "error", "imports"}
    assert torch_repro("run", tmp_path / "shared").status == 10


def test_debug_names_the_line_of_a_tracing_error_and_verified_edits(tmp_path):
    done = torch_repro("debug", "--no-accuracy", "--", "python", PROGRAM, "untraceable", cwd=tmp_path)
    (analysis,) = done.data["analyses"]
    assert (analysis["kind"], done.reasons) == ("compile_error", [])
    assert analysis["divergences"][0]["source"] == line_of("no graph can hold")
    assert analysis["workarounds"][0]["title"] == "Allow graph breaks"
    script = tmp_path / analysis["out"] / "standalone.py"
    assert [python(script, TORCH_COMPILE_DISABLE=off).status for off in (0, 1)] == [10, 0]


def test_a_stale_value_on_a_late_call_is_replayed_after_the_first_calls(tmp_path):
    (repro,) = captured_and_gone(tmp_path, "stale").repros
    assert repro.manifest.origin.call == 10
    analysis = torch_repro("analyze", repro.path).data
    place = analysis["divergences"][0]
    assert place["source"] == line_of("stale from the second")
    assert analysis["workarounds"]


@pytest.mark.parametrize(
    ("scenario", "kind", "error"),
    [
        ("skipped_handler", "runtime_error", "_LinAlgError"),
        pytest.param("suppressed", "compile_error", "TorchRuntimeError", marks=bugs.needed),
    ],
)
def test_an_error_that_the_program_would_have_caught_is_not_its_own(tmp_path, scenario, kind, error):
    done = captured_and_gone(tmp_path, scenario)
    (repro,) = done.repros
    assert (repro.manifest.kind, repro.manifest.signature.type, done.reasons) == (kind, error, [])


def test_healthy_functions_are_compared_raise_no_alarm_and_give_the_same_output(tmp_path):
    seeded = "import random, runpy, sys, torch; random.seed(0); torch.manual_seed(0); sys.argv.pop(0); "
    program = ["-c", seeded + "runpy.run_path(sys.argv[0], run_name='__main__')", PROGRAM, "healthy"]
    done = capture(tmp_path, *program)
    assert (done.status, done.repros, done.reasons) == (0, [], [])
    checked = {function["name"]: function["checked"] for function in done.data["functions"]}
    assert checked == {"random_and_stateful": 3, "asks_whether_compiled": 3, "whole_step": 3, "own_error": 0}
    assert done.stdout.startswith(python(*program).stdout)


def test_no_outside_effect_is_repeated_and_each_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0), backlog=8) as server:
        done = capture(
            tmp_path / "out", PROGRAM, "outside_effects", tmp_path / "log", server.getsockname()[1]
        )
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (done.status, done.repros) == (0, [])
    assert (tmp_path / "log").read_text() == "appended\nchild\n"
    assert len(list(tmp_path.glob("log.*.pt"))) == 1
    reasons = {function["name"]: function["unchecked"] for function in done.data["functions"]}
    assert "writes to log" in reasons["appends"]
    assert "starts a process" in reasons["starts_a_child"]
    assert "uses the network" in reasons["connects"]
    assert "differs from one run to the next" in reasons["reads_the_clock"]
    assert len(done.reasons) == len(reasons)


def test_no_accuracy_compares_nothing(tmp_path):
    done = captured_and_gone(tmp_path, "cached", "--no-accuracy")
    assert (done.status, [function["checked"] for function in done.data["functions"]]) == (0, [0])


def test_a_graph_with_numpy_calls_is_saved_and_its_fault_is_filed_once(tmp_path):
    done = capture(tmp_path, PROGRAM.with_name("with_numpy.py"))
    (repro,) = done.repros
    assert (repro.manifest.stage, repro.manifest.verified, done.reasons) == ("dynamo", True, [])
    assert repro.manifest.signature.causes[0].ops == ("relu",)
    assert "linalg" in repro.source
