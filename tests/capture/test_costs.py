"""Slowness, memory and compile time, from capture to gate. The clocks are stand-ins that only count."""

from pathlib import Path

import pytest

from support.commands import capture, python, torch_repro

PROGRAM = Path(__file__).with_name("programs") / "costs.py"


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("costs"), PROGRAM, flags=["--performance", "--no-accuracy"])


@pytest.fixture(scope="module")
def repros(captured):
    return {repro.manifest.kind: repro for repro in captured.repros}


def test_each_cost_is_a_repro_of_its_kind_and_each_graph_is_measured_once(captured, repros):
    assert (captured.status, captured.reasons, len(captured.repros)) == (10, [], 3)
    assert repros["slow"].manifest.summary.startswith("A call takes 11 ms compiled, and 1 ms in eager")
    assert repros["memory"].manifest.cost.compiled == 20e6
    assert repros["slow_compile"].manifest.cost.loss == pytest.approx(100, abs=5)
    assert len(captured.data["costs"]) == 4 * 3
    assert "exclusive-if-local" in (repros["slow"].path / "BUILD.bazel").read_text()


@pytest.mark.parametrize(
    ("costs", "status", "verdict", "ratio"),
    [
        ("", 10, "reproduced", 11),
        ("fixed", 0, "passed", 1),
        ("noisy", 125, "unjudged", 1),
        ("crowded", 125, "unjudged", 11),
    ],
)
def test_a_noisy_timing_is_neither_the_bug_nor_a_pass(repros, costs, status, verdict, ratio):
    done = torch_repro("run", repros["slow"].path, COSTS=costs)
    assert (done.status, done.data["verdict"], done.data["ratio"]) == (status, verdict, pytest.approx(ratio))


def test_calls_that_a_busy_machine_holds_up_add_nothing_to_the_loss_that_must_stay(repros, tmp_path):
    data = torch_repro("minify", repros["slow"].path, "--out", tmp_path / "out", COSTS="busy").data
    assert data["ops_before"] > data["ops_after"] == 1


@pytest.mark.parametrize(
    ("kind", "op", "printed"),
    [
        ("slow", "erfinv", "10.50 ms compiled"),
        pytest.param("memory", "cumsum", "20.0 MB compiled", marks=pytest.mark.slow),
    ],
)
def test_it_minifies_to_the_costly_line_and_a_script_that_prints_both_figures(repros, kind, op, printed):
    path = repros[kind].path
    analysis = torch_repro("analyze", path).data
    script = path / "minified/standalone.py"
    assert [item["op"] for item in analysis["divergences"]] == [op]
    assert [(item["kind"], item["gain"]) for item in analysis["workarounds"]] == [("line", 1.0)]
    assert "torch.rand" in script.read_text() and "(4, 8)" in script.read_text()
    done = python(script)
    assert (done.status, printed in done.stdout) == (10, True)
    assert python(script, COSTS="fixed").status == 0
    assert "The bug is fixed" in torch_repro("gate", path, COSTS="fixed").stdout


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--max-ratio=2"], "has no effect without --performance"),
        (["--performance", "--max-ratio=0.5"], "--max-ratio must be a number above 1"),
        (["--performance", "--floor-ms=nan"], "--floor-ms must be a number above 0"),
    ],
)
def test_a_threshold_that_cannot_work_is_refused(flags, complaint):
    done = torch_repro("capture", *flags, "--", "true")
    assert (done.status, complaint in done.stderr) == (2, True)


@pytest.mark.slow
def test_each_threshold_is_a_flag(tmp_path):
    flags = [
        "--performance",
        "--max-ratio=12",
        "--floor-ms=1",
        "--floor-mb=21",
        "--floor-compile-seconds=200",
    ]
    done = capture(tmp_path, PROGRAM, flags=flags)
    assert (done.status, done.repros, len(done.data["costs"])) == (0, [], 12)


@pytest.mark.slow
def test_a_workaround_for_a_cost_is_measured_without_the_flag(repros, tmp_path):
    (workaround := tmp_path / "nothing.py").write_text("")
    flags = ["--no-accuracy", "--no-baseline", "--apply", workaround]
    done = capture(repros["slow"].path.parent, PROGRAM, flags=flags)
    assert (done.status, "the program still fails" in done.stdout) == (10, True)
