"""Where, why and what to do, with real Inductor."""

import json
import re
import sys
from pathlib import Path

import pytest

from capture.programs import encoder
from support import bugs
from support.cases import case_of, planted
from support.commands import TESTS, capture, python, torch_repro
from support.written import filed
from targets.samples import FIXED, write_files

DRIFTING = """
import support.custom_ops

def graph(x):
    sin = x.sin()  # model.py:1
    drifting = torch.ops.tests.drifting.default(sin)  # model.py:2
    cos = drifting.cos()  # model.py:3
    return (cos,)

def inputs(make):
    return [make.randn((8,))]
"""

POOL = """
def graph(x, weight):
    product = x @ weight  # <model>.py:1
    sin = product.sin()  # <model>.py:1
    pool = torch.nn.functional.avg_pool2d(sin, 3, 2, ceil_mode=True)  # <model>.py:2 in <script>
    cos = pool.cos()  # <model>.py:3
    return (cos,)

def inputs(make):
    return [make.randn((1, 1, 6, 6), requires_grad=True), make.randn((6, 6), requires_grad=True)]
"""

JOB = """
import torch
from support import bugs
function, arguments = bugs.scaled_add()
compiled = torch.compile(function)
for step in range(8):
    compiled(*arguments)
"""


@pytest.fixture(scope="module")
def analyzed(tmp_path_factory):
    (repro,) = capture(tmp_path_factory.mktemp("encoder"), encoder.__file__, "accuracy").repros
    done = torch_repro("analyze", repro.path, "--source", Path(encoder.__file__).parent)
    assert done.status == 0, done.stderr
    return done.data


def test_the_first_wrong_value_is_told_from_those_that_inherit_it(analyzed):
    lines = Path(encoder.__file__).read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if "# the planted bug" in text)
    (found,) = analyzed["divergences"]
    assert (found["op"], found["observed"], found["backward"]) == ("relu", True, False)
    assert found["source"].endswith(f"encoder.py:{line}")
    assert found["kernel"].startswith("cpp_fused") and "tanh" in found["kernel_code"]
    assert analyzed["nondeterministic"] == []


def test_the_culprit_and_the_workarounds(analyzed):
    assert analyzed["culprit"] == "the lowering of aten.relu.default"
    assert [item["kind"] for item in analyzed["workarounds"]] == ["own_setting", "fallback", "line"]


def test_the_reports_stand_alone(analyzed):
    out = Path(analyzed["out"])
    page = (out / "report.html").read_text()
    assert page.count("<svg") >= 2 and "the planted bug" in page
    assert re.findall(r"(?:src|href)=\"[^#d]|url\((?!#)|@import|<script", page) == []
    assert analyzed["culprit"] in (out / "report.md").read_text()
    assert json.loads((out / "analysis.json").read_text()) | {"out": str(out)} == analyzed


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, 2, 3])
def test_each_workaround_works_when_pasted(analyzed, tmp_path, number):
    code = (Path(analyzed["out"]) / f"workaround_{number}.py").read_text()
    check = """
import torch
from capture.programs.encoder import Model, planted
model, x = Model(), torch.randn(32, 64)
torch.testing.assert_close(torch.compile(model, options=planted("accuracy"))(x), model(x))
"""
    assert python("-c", check, cwd=TESTS).status == 1
    assert (done := python("-c", code + check, cwd=TESTS)).status == 0, done.stderr


@bugs.needed
@pytest.mark.slow
def test_a_pattern_is_named_and_the_job_runs_without_it(tmp_path):
    (job := tmp_path / "job.py").write_text(JOB)
    (repro,) = capture(tmp_path / "out", job).repros
    found = torch_repro("analyze", repro.path, "--max-workarounds", 1).data
    assert (found["layer"], "addmm" in found["culprit"]) == ("pattern", True)
    assert found["divergences"][0]["op"] == "add"
    done = capture(tmp_path / "again", job, flags=["--apply", found["out"]])
    assert (done.status, done.data["checked"], "nothing fails" in done.stdout) == (0, 1, True), done.stderr
    assert min(done.data["step_seconds"], done.data["baseline_step_seconds"]) > 0


@bugs.needed
@pytest.mark.slow
def test_a_wrong_gradient_is_found_in_the_backward_graph(tmp_path):
    found = torch_repro("analyze", filed(tmp_path, case_of(POOL, backward=True)), "--max-workarounds", 1).data
    first = found["divergences"][0]
    assert (first["op"], first["source"], first["backward"]) == ("avg_pool2d_backward", "<model>.py:2", True)
    page = (Path(found["out"]) / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page


def test_an_drifting_operator_is_named_and_is_no_wrong_result(tmp_path):
    found = torch_repro("analyze", filed(tmp_path, case_of(DRIFTING, backend="aot_eager"))).data
    assert (found["kind"], found["divergences"]) == ("nondeterminism", [])
    assert [(item["op"], item["source"]) for item in found["nondeterministic"]] == [
        ("drifting", "model.py:2")
    ]


def test_a_repro_that_passes_has_no_divergence(tmp_path):
    done = torch_repro("analyze", write_files(tmp_path / "x", FIXED).path)
    assert (done.status, done.data["divergences"]) == (12, [])


PEAK = """
import contextlib, pathlib, re, subprocess, sys, time
def memory(pid):
    with contextlib.suppress(OSError, TypeError):
        own = int(re.search(r"Pss_Anon:\\s*(\\d+)", pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        lists = pathlib.Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(memory(child) for path in lists for child in path.read_text().split())
    return 0
process, peak = subprocess.Popen(sys.argv[1:]), 0
while process.poll() is None:
    peak = max(peak, memory(process.pid))
    time.sleep(0.2)
print(peak >> 10, file=sys.stderr)
"""


@pytest.mark.slow
def test_8_gb_of_intermediates_are_analyzed_in_2_gb(tmp_path):
    steps = [f"    v{n + 1} = v{n}.{'relu' if n == 200 else 'neg'}()  # model.py:{n}" for n in range(256)]
    text = "\n".join(["def graph(v0):", *steps, "    return (v256,)", "def inputs(make):"])
    case = case_of(f"{text}\n    return [make.randn(({8 << 20},))]", options=planted("accuracy"))
    command = [sys.executable, "-m", "torch_repro", "analyze", "--json", "--max-workarounds", 1]
    done = python("-c", PEAK, *command, filed(tmp_path, case))
    assert [(item["source"], item["observed"]) for item in done.data["divergences"]] == [
        ("model.py:200", True)
    ]
    assert 100 < int(done.stderr.split()[-1]) < 2000
