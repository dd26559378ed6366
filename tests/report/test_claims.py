"""A script and a report say only what was seen."""

import signal
from dataclasses import replace

import pytest

from support.cases import case_of
from torch_repro._analyze.findings import Culprit
from torch_repro._case.trace import Trace
from torch_repro._errors import CannotJudge
from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._replay.filing import manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import MisdeclaredOperator
from torch_repro._report.markdown import report_text, with_findings
from torch_repro._report.standalone import ScriptTrials, scripts_for
from torch_repro._store.manifest import Minified, Signature, Toolchain
from torch_repro._torch.worker import scripts
from torch_repro._workers.pool import Pending
from torch_repro._workers.task import WorkerExit

CASE = case_of(
    """
    def graph(x):
        y = x.relu()
        return (y,)

    def inputs(make):
        return [make.randn((2,))]
    """,
    options={"max_autotune": True},
)
ERROR = Failure(
    "compile_error",
    Signature("compile", "ValueError"),
    "ValueError: there is no such kernel",
    message="there is no such kernel",
)
MANIFEST = manifest_for(CASE, ERROR, ReplayOptions(), Toolchain("2"), None)
KILLED = WorkerExit("run", -signal.SIGKILL, "")


class Answering:
    """Workers whose scripts end as `ending` says."""

    def __init__(self, ending):
        self.ending = ending

    def submit(self, task):
        pending = Pending()
        pending.future.set_result(self.ending())
        return pending


def tried(path, compiled, failure=ERROR, eager=lambda: 0):
    trials = ScriptTrials(path, Answering(compiled), Answering(eager))
    return trials.first_that_shows(
        failure, lambda printed: scripts_for(CASE, Trace(), failure, MANIFEST, printed)
    )


def report(failure=ERROR, *, complete=True, standalone=True, misdeclared=()):
    manifest = replace(MANIFEST, minified=Minified("", complete, 1, 2, 1, 8, standalone=standalone))
    return report_text(
        CASE, manifest, failure, "pass", {"inductor": "reproduced", "eager": "unjudged"}, misdeclared
    )


@pytest.mark.parametrize(
    "message",
    [
        "no kernel for it in /opt/kernels/table.bin",
        "/opt/kernels/table holds no kernel at all",
        "cannot read the folder /opt/my kernels/new/ at this moment",
        "the object at 0x7f3a2c001230 has no kernel",
        f"the library {'a1' * 26} is not there",
        "ядро не найдено в /opt/ядра/таблица для 3 осей",
        "/opt/kernels/a_rather_long_name",
    ],
)
def test_a_script_looks_for_words_that_the_error_really_has(tmp_path, message):
    path, printed = tmp_path / "standalone.py", f"ValueError: {message}\n"

    def compiled():
        needle = path.read_text(encoding="utf-8").partition('10 if "')[2].partition('" in ')[0]
        return 10 if needle in printed else printed

    script, shows = tried(path, compiled, replace(ERROR, message=messages.first_line(message)))
    assert shows
    assert "/opt" not in script


def test_a_script_that_meets_another_error_is_not_bent_to_match_it(tmp_path):
    script, shows = tried(tmp_path / "standalone.py", lambda: "ValueError: there is no such dimension\n")
    assert (shows, '"there is no such kernel"' in script) == (False, True)


def test_a_trial_that_the_machine_spoiled_is_made_again_or_not_judged(tmp_path):
    path = tmp_path / "standalone.py"
    assert tried(path, iter([KILLED, 10]).__next__) == tried(path, lambda: 10)
    with pytest.raises(CannotJudge, match="SIGKILL"):
        tried(path, lambda: KILLED)
    with pytest.raises(CannotJudge, match="SIGKILL"):
        tried(path, lambda: 10, eager=lambda: KILLED)
    # A crash is the script's own doing.
    assert not tried(path, lambda: WorkerExit("run", -signal.SIGSEGV, ""))[1]


KILLED_CHILD = """
import multiprocessing, signal, sys
child = multiprocessing.get_context("fork").Process(target=lambda: signal.raise_signal(signal.SIGKILL))
child.start()
child.join()
sys.exit(11)
"""
FULL_DISK = """
import errno, os, sys
try:
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
except Exception:
    sys.exit(11)
"""


@pytest.mark.parametrize(("script", "reason"), [(KILLED_CHILD, "SIGKILL"), (FULL_DISK, "No space left")])
def test_a_script_that_meets_a_fault_of_the_machine_is_not_judged(tmp_path, monkeypatch, script, reason):
    (path := tmp_path / "standalone.py").write_text(script)
    # The function changes both, and they are put back afterwards.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    with pytest.raises(CannotJudge, match=reason):
        scripts.run_script(str(path), True)


def test_a_report_says_that_its_script_exits_10_only_if_it_did():
    assert ("exits with 10" in report(), "Warning" in report()) == (True, False)
    unseen = report(standalone=False)
    assert ("exits with 10" in unseen, "did not show the failure" in unseen) == (False, True)
    assert "`python repro.py`" in unseen


def test_only_a_finished_search_says_that_each_setting_is_needed():
    assert "without any one of these:\n- `max_autotune=True`" in report()
    unfinished = report(complete=False)
    assert ("without any one" in unfinished, "did not finish" in unfinished) == (False, True)
    assert "- `max_autotune=True`" in unfinished
    assert "| `eager` | could not be judged |" in unfinished


def test_a_misdeclared_operator_gives_no_upstream_report():
    sentence = "`mine::double` writes to an argument that its schema calls read-only."
    text = with_findings(
        report(misdeclared=[MisdeclaredOperator("mine::double", sentence)]),
        Culprit("custom_op", "", ""),
        ["use aot_eager"],
    )
    assert text.startswith("# Not a bug report for PyTorch")
    assert (sentence in text, "Fix the operator first" in text) == (True, True)
    assert [part for part in ("Describe the bug", "Ablation", "points at", "lowerings") if part in text] == []
    assert "points at: `lowerings`" in with_findings(report(), Culprit("lowering", "lowerings", ""), [])
