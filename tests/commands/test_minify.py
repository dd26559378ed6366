"""From a program to a script, with real Inductor or a small faulty backend."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from capture.programs import encoder
from support import bugs
from support.cases import case_of
from support.commands import TESTS, capture, python, torch_repro
from support.written import contents, filed
from torch_repro._commands.minify import MinifyOptions, minify
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import hang
from torch_repro._progress import Progress
from torch_repro._replay import stored
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature, Toolchain
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

KINDS = [
    ("accuracy", "accuracy"),
    pytest.param("compile_error", "compile_error", marks=pytest.mark.slow),
    pytest.param("runtime_error", "crash", marks=pytest.mark.slow),
]

UNREAD_WRITE = """
def graph(x, scale):
    other = x.neg().neg().neg()
    y = other * scale.clone()
    scale.neg_()
    return (y,)

def inputs(make):
    return [make.randn((8,), requires_grad=True), make.randn((8,), seed=1)]
"""

ACROSS_MODULES = """
def graph(bias, a, b):
    neg = a.neg()  # other.py:1
    mm = neg @ b  # model.py:1 in inner
    add = torch.add(bias, mm, alpha=3)  # model.py:2
    return (add,)

def inputs(make):
    return [make.randn((4, 6)), make.randn((4, 5), seed=1), make.randn((5, 6), seed=2)]
"""

TWO_BUGS = """
def graph(bias, a, b, x):
    mm = a @ b  # model.py:1
    add = torch.add(bias, mm, alpha=3)  # model.py:1
    cos = add.cos()  # model.py:2
    relu = x.relu()  # other.py:3
    mul = cos * relu  # other.py:4
    return (mul,)

def inputs(make):
    return [make.randn((4, 6)), make.randn((4, 5), seed=1), make.randn((5, 6), seed=2), make.randn((4, 6), seed=3)]
"""

AROUND_RELU = """
import support.custom_ops

def graph(x):
    neg = x.neg()
    relu = neg.relu()
    return (relu,)

def inputs(make):
    return [make.full((), -999.0)]
"""

# The summary has only the last part of the path, and nothing shows that it was one.
REFUSING = """
def refusing(graph, examples):
    if any(node.target == "relu" for node in graph.graph.nodes):
        raise LookupError("pas de noyau écrit dans " + "/".join(["", "opt", "kernels", "table"]))
    return graph.forward
"""


@pytest.fixture(scope="module")
def workers():
    """Backends in Python need no warm compiler."""
    with Workers(Launch.importing_from([TESTS], ""), "fork", 1, "cold") as started:
        yield started


@pytest.fixture
def minified(tmp_path, workers, monkeypatch):
    """Minifies a graph with a relu, and checks what the results of all kinds have in common."""
    monkeypatch.setattr(stored, "fresh_workers", lambda repro, build: contextlib.nullcontext(workers))

    def run(backend, failure, prelude="", timeout=None):
        case = case_of(prelude + AROUND_RELU, backend={"python": backend})
        manifest = manifest_for(case, failure, ReplayOptions(), Toolchain("0"), timeout)
        repro = Repro.open(file_repro(tmp_path, case, manifest, Blobs((tmp_path / ".blobs",))))
        result = minify(repro, MinifyOptions(workers=workers), Progress())
        assert [node.op for node in result.case.graph.nodes] == ["relu"]
        assert (result.repro.manifest.kind, result.repro.manifest.signature) == (
            failure.kind,
            failure.signature,
        )
        assert (result.record.complete, result.record.standalone) == (True, True)
        assert "exits with 10 while the bug is there" in (result.repro.path / "report.md").read_text()
        return result.repro.path / "standalone.py"

    return run


def test_a_crash_is_minified(minified):
    script = minified("support.custom_ops.aborting", Failure("crash", Signature("run", signal="SIGABRT")))
    done = python(script)
    assert (done.status, done.stdout) == (10, "The compiled function died of SIGABRT.\n")


def test_a_compile_error_is_minified_and_its_script_looks_for_words_that_it_has(minified):
    signature = Signature("compile", "LookupError", "pas de noyau écrit dans table", ("refusing",))
    script = minified("refusing", Failure("compile_error", signature), REFUSING)
    assert '10 if "pas de noyau écrit dans" in' in script.read_text(encoding="utf-8")
    assert python(script).status == 10


def test_a_hang_is_minified(minified, monkeypatch):
    # This backend compiles at once, so its script need not allow for Inductor.
    monkeypatch.setattr(hang, "_COMPILE_SECONDS", 1)
    script = minified("support.custom_ops.hanging", Failure("hang", Signature("run")), timeout=2)
    assert "child.join(3)" in script.read_text()


@pytest.mark.parametrize(("planted", "kind"), KINDS)
def test_a_planted_bug_becomes_one_operation_and_a_script(tmp_path, planted, kind):
    (repro,) = capture(tmp_path / "my répros", encoder.__file__, planted).repros
    assert (repro.manifest.kind, repro.manifest.verified) == (kind, True)
    done = torch_repro("minify", repro.path)
    assert (done.status, done.data["ops_after"], done.data["complete"]) == (0, 1, True), done.stderr
    assert done.data["needs"][-1] == f"cpp.inject_relu_bug_TESTING_ONLY={planted!r}"
    result = repro.fresh_minified()
    assert (result.manifest.kind, result.manifest.blobs) == (kind, {})

    script = Path(shutil.copy(result.path / "standalone.py", tmp_path))
    assert "torch_repro" not in script.read_text()
    assert script.read_text() in (result.path / "report.md").read_text()
    formatted = subprocess.check_output(
        [sys.executable, "-m", "ruff", "format", "-"], input=script.read_bytes()
    )
    assert formatted.count(b"\n") < 40
    assert python(script).status == 10
    assert python(script, TORCH_COMPILE_DISABLE=1).status == 0


@bugs.needed
def test_a_cause_that_spans_two_modules_is_located(tmp_path):
    assert Repro.open(filed(tmp_path, case_of(ACROSS_MODULES))).manifest.suspects == (("mm", "add"),)


@bugs.needed
@pytest.mark.slow
def test_a_write_whose_result_nothing_reads_is_kept(tmp_path):
    done = torch_repro("minify", filed(tmp_path, case_of(UNREAD_WRITE, backward=True)))
    assert (done.data["ops_after"], done.data["needs"]) == (3, ["the backward pass"]), done.stderr
    assert ".neg_()" in done.stdout


@bugs.needed
def test_two_wrong_results_give_two_repros_and_any_number_of_workers_the_same_bytes(tmp_path):
    repro = filed(tmp_path, case_of(TWO_BUGS, options={"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"}))
    one, two = (torch_repro("minify", repro, "--jobs", n, "--out", tmp_path / str(n)) for n in (1, 2))
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert one.data["queries"] == two.data["queries"]
    first, (second,) = Repro.open(tmp_path / "1"), map(Repro.open, map(Path, one.data["others"]))
    assert (one.data["ops_after"], "alpha=3" in first.source, first.manifest.state.options) == (2, True, {})
    assert (second.manifest.minified.ops_after, ".relu()" in second.source) == (1, True)
