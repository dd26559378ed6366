"""torch is blamed only for what is torch's, and nothing is claimed that was not seen."""

from pathlib import Path

import pytest

from capture.programs import not_torchs
from support.cases import case_of
from support.commands import capture, torch_repro
from support.in_process import replays_here  # noqa: F401
from torch_repro._replay.custom_ops import misdeclared_operators
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Workers

PROGRAMS = Path(not_torchs.__file__).parent


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("not_torchs")


@pytest.fixture(scope="module")
def job(root):
    return capture(root / "out", not_torchs.__file__, TALLY=root / "tally")


def only(job, text):
    (repro,) = (repro for repro in job.repros if text in repro.source)
    return repro


@pytest.mark.parametrize(
    ("comment", "text"),
    [
        ("the shapes do not fit", "(2x3 and 2x3)"),
        ("cannot be exported", "float32[2, 3], float32[3, 2]"),
        ("inside a checkpoint", "index 9 is out of bounds"),
    ],
)
def test_an_error_that_eager_raises_too_is_the_programs_own(job, comment, text):
    lines = Path(not_torchs.__file__).read_text().splitlines()
    line = next(number for number, code in enumerate(lines, 1) if comment in code)
    (reason,) = (reason for reason in job.reasons if f"not_torchs.py:{line}:" in reason)
    assert "the program's own" in reason
    assert text in reason


def test_an_operator_that_reads_the_programs_variables_is_no_wrong_result(job):
    assert [repro.manifest.kind for repro in job.repros] == ["accuracy", "compile_error"]
    assert not any("tempered" in repro.source for repro in job.repros)
    assert len(job.reasons) == 3


def test_a_wrong_fake_kernel_is_named_at_capture(job):
    (note,) = only(job, "transposed").manifest.notes
    assert note.startswith("tests::transposed has a fake kernel that does not match its real one")


@pytest.mark.usefixtures("replays_here")
@pytest.mark.parametrize(
    ("op", "sentences"),
    [
        ("doubled_in_secret", ("tests::doubled_in_secret writes to `x`, but declares mutates_args=().",)),
        ("twice", ()),
    ],
)
def test_a_schema_is_checked(op, sentences):
    case = case_of(f"""
        import support.custom_ops, support.miscompiling
        def graph(x):
            return (torch.ops.tests.{op}(x.neg()),)
        def inputs(make):
            return [make.randn((4,))]
    """)
    assert tuple(found.problem for found in misdeclared_operators(Workers(), case, Blobs(()))) == sentences


@pytest.mark.slow
def test_a_misdeclared_operator_gets_no_upstream_report(tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\nfrom support.miscompiling import doubled_in_secret\n"
        "torch.compile(lambda x: doubled_in_secret(y := x.sin()) + y)(torch.randn(8))\n"
    )
    (repro,) = capture(tmp_path / "out", tmp_path / "job.py").repros
    found = torch_repro("analyze", repro.path).data
    assert (found["layer"], found["workarounds"]) == ("custom_op", [])
    assert [place["op"] for place in found["divergences"]] == ["doubled_in_secret"]
    report = (repro.path / "analysis/report.md").read_text()
    assert "mutates_args=()" in report
    assert "Describe the bug" not in report


def test_a_flaky_failure_in_a_large_graph_is_not_called_fixed(job, root):
    repro = only(job, "two_in_three")
    assert repro.manifest.attempts > 1
    manifest = repro.path / "repro.yaml"
    manifest.write_text(manifest.read_text().replace(f"attempts: {repro.manifest.attempts}\n", ""))
    (root / "tally").write_text("..")
    assert torch_repro("gate", repro.path, TALLY=root / "tally").status == 0


def test_an_empty_workaround_is_not_vouched_for(tmp_path):
    (workaround := tmp_path / "nothing.py").write_text("")
    job = (tmp_path / "out", PROGRAMS / "steps.py", "wrong_when_large")
    (repro,) = capture(*job, 1000, flags=["--calls", "991"]).repros
    again, shorter = (
        capture(*job, steps, flags=["--apply", workaround, "--no-baseline"]) for steps in (1000, 5)
    )
    assert (again.status, [found.path for found in again.repros]) == (10, [repro.path])
    assert (shorter.status, shorter.reasons) == (
        125,
        ["call 991 is one that failed before, and this run did not check it"],
    )
    assert "nothing fails" not in again.stdout + shorter.stdout
