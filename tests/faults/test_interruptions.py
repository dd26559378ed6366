"""Commands that are stopped, killed, doubled or starved."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.cases import case_of, planted
from support.commands import TESTS, environment, torch_repro
from support.written import contents, filed
from targets.samples import write_files
from torch_repro._store.repro import Repro, find_repros

# The bug is in a backend of its own, so no C++ is built. It stalls on the file that STALL names.
CHAIN = """
import os, time

def backend(module, examples):
    targets = [node.target for node in module.graph.nodes]
    if len(targets) < 8 and os.path.exists(stall := os.environ.get("STALL", "")):
        with open(stall, "a") as file:
            print(os.getpid(), file=file)
        while os.path.exists(stall):
            time.sleep(0.05)
    if "relu" in targets:
        raise NotImplementedError("no lowering")
    return module

def graph(x):
    y = x.sin().cos().tan().exp().abs().neg().sin().cos().tan().exp().relu().abs().neg().sin().cos().tan()
    return (y,)

def inputs(make):
    return [make.randn((4, 4))]
"""
STEPS = TESTS / "capture/programs/steps.py"


@pytest.fixture(scope="module")
def repro(tmp_path_factory):
    return filed(tmp_path_factory.mktemp("chain"), case_of(CHAIN, backend={"python": "backend"}))


@pytest.fixture(scope="module")
def whole(repro, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "out"
    result = torch_repro("minify", repro, "--out", out).data
    assert (result["ops_after"], result["others"]) == (1, [])
    return contents(out)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def marked(mark):
    """The live processes that have this in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [path] * (os.fsencode(mark) in path.read_bytes())
    return found


@contextlib.contextmanager
def started(*arguments, mark, **options):
    command = [sys.executable, "-m", "torch_repro", *map(str, arguments)]
    variables = environment(STALL=mark, TMPDIR=mark.parent)
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def stalled(repro, out):
    """A minification in mid-search, the file whose removal lets it go on, and the worker that waits for that."""
    (stall := out.with_name("stall")).touch()
    with started("minify", repro, "--out", out, "--jobs", 1, mark=stall) as process:
        yield process, stall, int(wait_for(stall.read_text))


@pytest.mark.slow
def test_a_budget_leaves_a_verified_result_that_the_next_run_goes_on_from(repro, whole, tmp_path):
    short = torch_repro("minify", repro, "--out", tmp_path / "out", "--max-queries", 3)
    assert (short.status, short.data["complete"], short.data["queries"]) == (0, False, 3)
    assert 1 < short.data["ops_after"] < 16
    assert Repro.open(tmp_path / "out").manifest.verified
    rest = torch_repro("minify", repro, "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == whole
    assert rest.data["queries"] == Repro.open(tmp_path / "out").manifest.minified.queries - 3


def test_sigterm_leaves_the_best_so_far_and_a_second_run_is_kept_out(repro, tmp_path):
    with stalled(repro, tmp_path / "out") as (process, stall, worker):
        second = torch_repro("minify", repro, "--out", tmp_path / "out")
        assert (second.status, second.data) == (2, {"error": f"Another minify is writing {tmp_path}/out."})
        process.terminate()
        wait_for(lambda: not Path(f"/proc/{worker}").exists())
        stall.unlink()
        assert process.wait() == 0
    record = Repro.open(tmp_path / "out").manifest.minified
    assert (record.complete, record.ops_after < record.ops_before) == (False, True)


def test_after_kill_9_no_child_stays_and_the_next_run_sweeps_and_goes_on(repro, whole, tmp_path):
    with stalled(repro, tmp_path / "out") as (process, stall, _):
        process.kill()
        wait_for(lambda: not marked(stall))
    stall.unlink()
    assert not (tmp_path / "out").exists()
    rest = torch_repro("minify", repro, "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == whole
    assert rest.data["queries"] < Repro.open(tmp_path / "out").manifest.minified.queries
    assert list(tmp_path.glob(".*")) == []


@pytest.mark.slow
def test_a_worker_killed_for_memory_changes_nothing(repro, whole, tmp_path):
    with stalled(repro, tmp_path / "out") as (process, stall, worker):
        os.kill(worker, signal.SIGKILL)
        stall.unlink()
        assert process.wait() == 0
    assert contents(tmp_path / "out") == whole


def test_a_killed_capture_takes_its_program_along_and_leaves_whole_repros(tmp_path):
    out, mark = tmp_path / "out", tmp_path / "mark"
    with started("capture", "--out", out, "--", sys.executable, STEPS, "wrong", 10**9, mark=mark) as process:
        wait_for(lambda: list(find_repros(out)))
        process.kill()
        wait_for(lambda: not marked(mark))
    torch_repro("capture", "--out", out, "--", sys.executable, "-c", "", TMPDIR=tmp_path)
    (path,) = out.iterdir()
    assert list(tmp_path.glob(".torch-repro-*")) == []
    assert torch_repro("run", path).status == 10


def without_space():
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))


def test_a_full_disk_costs_the_repro_and_not_the_job(tmp_path):
    program = (
        "import resource, torch; from support.custom_ops import wrong; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16)); "
        "print(torch.compile(lambda x: x.relu(), backend=wrong)(torch.ones(1 << 16)).sum().item())"
    )
    done = torch_repro("capture", "--out", tmp_path / "out", "--", sys.executable, "-c", program)
    assert (done.status, done.stdout.split()[0], done.repros) == (125, "131072.0", [])
    assert any("cannot be saved" in reason for reason in done.reasons)
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_does_not_damage_an_earlier_result(repro, whole, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for name, data in whole.items():
        (out / name).write_bytes(data)
    with started("minify", repro, "--out", out, mark=tmp_path / "mark", preexec_fn=without_space) as process:
        text = process.communicate()[1]
    assert (process.returncode, "Traceback" in text) == (125, False), text
    assert str(tmp_path) in text.splitlines()[-1]
    assert contents(out) == whole


def test_a_read_only_directory_is_named(tmp_path):
    path = write_files(tmp_path / "x").path
    before = contents(path)
    path.chmod(0o555)
    # Permissions do not bind root, so root goes by another id.
    user = ["unshare", "--map-user=65534"] * (os.geteuid() == 0)
    command = [*user, sys.executable, "-m", "torch_repro", "minify", path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode != 0, done.stderr) == (True, f"torch-repro: {path}: Permission denied.\n")
    assert contents(path) == before


def test_no_compiler_is_neither_the_bug_nor_a_pass(tmp_path):
    text = "def graph(x):\n    return (x.relu(),)\ndef inputs(make):\n    return [make.randn((4,))]"
    path = filed(tmp_path, case_of(text, options=planted("accuracy")))
    for command in ("run", "minify"):
        done = torch_repro(
            command, path, CXX=tmp_path / "no-compiler", TORCHINDUCTOR_CACHE_DIR=tmp_path / "cache"
        )
        assert (done.status, "Traceback" in done.stderr) == (125, False)
        assert "no C++ compiler" in done.stdout
    assert not (path / "minified").exists()
