"""Workers that die in the middle of a search, and searches that go on from a journal."""

import signal
from dataclasses import replace

import pytest

from support.cases import case_of
from support.written import contents, filed
from torch_repro._cli.main import main
from torch_repro._errors import CannotJudge, InternalError
from torch_repro._failures.verdict import Observation
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import ReadToolchain, RecordValues, Replay
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import Repro
from torch_repro._torch.compat import process
from torch_repro._workers.pool import Workers
from torch_repro._workers.task import WorkerExit

pytestmark = pytest.mark.usefixtures("answer")

CHAIN = """
def backend(module, examples):
    if "relu" in [node.target for node in module.graph.nodes]:
        raise NotImplementedError("no lowering")
    return module

def graph(x):
    y = x.sin().cos().relu().neg()
    return (y,)

def inputs(make):
    return [make.randn((2,))]
"""
KILLED = WorkerExit("eager", -signal.SIGKILL, "")


@pytest.fixture
def repro(tmp_path):
    return filed(tmp_path, case_of(CHAIN, backend={"python": "backend"}))


def first(results, is_meant):
    results = iter(results)
    return lambda task: next(results, None) if is_meant(task) else None


def is_tracing(task):
    return isinstance(task, RecordValues)


def is_confirming(task):
    return isinstance(task, Replay) and task.options.locate


def minify(repro, out, *flags):
    return main(["minify", str(repro), "--out", str(out), *map(str, flags)])


@pytest.mark.parametrize("is_meant", [is_tracing, is_confirming])
def test_a_worker_that_is_killed_twice_changes_no_byte(repro, answer, tmp_path, is_meant):
    assert minify(repro, tmp_path / "whole") == 0
    answer(first([KILLED] * 2, is_meant))
    assert minify(repro, tmp_path / "out") == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    assert Repro.open(tmp_path / "out").manifest.minified.ops_after == 1


@pytest.mark.parametrize(
    ("is_meant", "ending", "says"),
    [
        (is_tracing, KILLED, "SIGKILL"),
        (is_tracing, InternalError("Traceback\nKeyError: 'ours'"), "Traceback\nKeyError: 'ours'"),
        (is_confirming, InternalError("Traceback"), "a bug in torch-repro itself"),
        (is_tracing, WorkerExit("eager", None, ""), "hung"),
        (is_confirming, KILLED, "SIGKILL"),
    ],
)
def test_a_worker_that_keeps_dying_leaves_no_result(repro, answer, tmp_path, capsys, is_meant, ending, says):
    answer(lambda task: ending if is_meant(task) else None)
    assert minify(repro, tmp_path / "out") == 125
    assert says in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def oracle_in(directory):
    return WorkerOracle(Workers(), Blobs((directory,)), ReplayOptions(), {}, bool)


def test_a_case_that_fails_in_eager_has_no_trace(answer, tmp_path):
    answer(lambda task: InternalError("RuntimeError") if is_tracing(task) else None)
    assert oracle_in(tmp_path).trace(case_of(CHAIN.replace("neg()", "view(3)"))) is None


def test_aten_graphs_survive_the_compilers_crash_and_not_a_kill(answer, tmp_path):
    case = case_of(CHAIN)
    answer(lambda task: WorkerExit("compile", -signal.SIGSEGV, "", provisional=[case]))
    assert oracle_in(tmp_path).aten_cases(case) == [case]
    answer(lambda task: WorkerExit("compile", -signal.SIGKILL, "", provisional=[case]))
    with pytest.raises(CannotJudge, match="SIGKILL"):
        oracle_in(tmp_path).aten_cases(case)


def test_an_error_that_the_shortcut_misses_resumes_to_the_same_bytes(repro, answer, tmp_path):
    def stop_early(task):
        return Observation("passed") if isinstance(task, Replay) and task.options.last_step != "run" else None

    answer(stop_early)
    assert minify(repro, tmp_path / "whole") == 0
    whole = Repro.open(tmp_path / "whole").manifest.minified
    assert (whole.complete, whole.ops_after) == (True, 1)
    for _ in range(whole.queries // 4 + 1):
        assert minify(repro, tmp_path / "out", "--max-queries", 4) == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize(("changes", "known"), [({"python": "3.99.0"}, 4), ({"torch": "9.0.0"}, 2)])
def test_a_journal_holds_for_one_torch_and_any_python(repro, answer, tmp_path, changes, known):
    assert minify(repro, tmp_path / "out", "--max-queries", 2) == 0
    other = replace(process.toolchain(), **changes)
    answer(lambda task: other if isinstance(task, ReadToolchain) else None)
    assert minify(repro, tmp_path / "out", "--max-queries", 2) == 0
    assert Repro.open(tmp_path / "out").manifest.minified.queries == known
