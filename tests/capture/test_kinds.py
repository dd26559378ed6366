import signal
from pathlib import Path

import pytest

from capture.programs import kinds
from support import bugs
from support.commands import capture, python, torch_repro


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("kinds") / "out", kinds.__file__)


def only(job, kind, text=""):
    (repro,) = (r for r in job.repros if r.manifest.kind == kind and text in r.source)
    assert repro.manifest.verified
    return repro


def line_of(text):
    lines = Path(kinds.__file__).read_text().splitlines()
    return f"kinds.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def test_the_program_keeps_its_status(job):
    assert job.status == 128 + signal.SIGABRT


def test_a_wrong_result_is_known_by_its_line(job):
    (cause,) = only(job, "accuracy", "relu").manifest.signature.causes
    assert (cause.ops, cause.sources) == (("relu",), (line_of("y = x.relu()"),))


def test_a_suppressed_error_is_captured_and_equal_ones_make_one_directory(job):
    manifest = only(job, "compile_error", "relu").manifest
    assert (manifest.signature.type, manifest.origin.graph) == ("CppCompileError", 4)


def test_a_crash_is_captured_from_what_was_written_ahead(job):
    signature = only(job, "crash").manifest.signature
    assert (signature.phase, signature.signal) == ("run", "SIGABRT")


def test_a_nondeterministic_operator_is_no_wrong_result(job):
    assert only(job, "nondeterminism", "drifting").manifest.imports == ("support.custom_ops",)
    assert sum("drifting" in repro.source for repro in job.repros) == 1


@bugs.needed
def test_a_small_wrong_gradient_is_found(job):
    manifest = only(job, "accuracy", "avg_pool2d").manifest
    assert manifest.state.backward
    assert manifest.summary.startswith("The gradient of")


@bugs.needed
def test_a_wrongly_changed_input_is_found(job):
    assert only(job, "accuracy", "clone").manifest.summary.startswith("The input")


@bugs.needed
def test_an_error_in_a_kernel(job):
    assert "ZeroDivisionError" in only(job, "runtime_error").manifest.summary


def test_an_error_in_tracing_is_saved_as_source(job):
    (repro,) = (repro for repro in job.repros if repro.manifest.stage == "source")
    assert repro.manifest.suspects == ((line_of("no graph can hold"),),)


def test_a_failure_that_is_not_the_compilers_is_named_and_not_saved(job):
    own, unsteady = job.reasons
    assert "`result` differs from one run to the next" in unsteady
    assert "the program's own" in own
    assert line_of("the user's own error") in own
    assert len(job.repros) == 5 + 3 * bugs.HAS_THEM


def test_the_summary_ends_with_what_to_run_next(job):
    assert job.data["graphs"] == job.data["checked"] == 7 + 3 * bugs.HAS_THEM
    assert "torch-repro minify" in job.stdout


def test_a_moved_repro_runs_by_itself(job, tmp_path):
    repro = only(job, "crash")
    moved = repro.path.rename(tmp_path / "moved")
    try:
        done = python(moved / "repro.py", "run", "--json", cwd=tmp_path)
    finally:
        moved.rename(repro.path)
    assert (done.status, done.data["verdict"], done.data["kind"]) == (10, "reproduced", "crash")


def test_an_edit_is_what_gets_judged(job, tmp_path):
    repro = only(job, "accuracy", "relu")
    edited = type(repro).write(
        tmp_path, repro.manifest, repro.source.replace(".relu()", ".abs()"), repro.blobs
    )
    done = torch_repro("run", edited.path)
    assert (done.status, done.data["verdict"]) == (0, "passed")
