"""Minification through a real executor."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from bazel.harness import consumer, label, last_json, replace_in, running_pool, tree
from targets.samples import BUG, write_sample
from torch_repro._store.repro import Repro

_START_SECONDS = 600


@pytest.fixture(scope="module")
def pool():
    with running_pool() as started:
        yield started


def result_of(workspace, path):
    return tree(workspace.root / "bazel-bin" / path / f"{path.name}.minify")


def test_a_cuda_repro_is_minified_on_the_gpu_worker(workspace, pool):
    """Its tensors are on the CPU, so the worker needs only its label. Its bug shows only if the variables reach it."""
    variables = {"CUDA_VISIBLE_DEVICES": "3", "LD_LIBRARY_PATH": "/driver", "TRITON_LIBCUDA_PATH": "/driver"}
    bug = f'if {variables}.items() <= __import__("os").environ.items(): {BUG}'
    write_sample(workspace.root / "x", bug, device="cuda")
    flags = [*pool.flags, *(f"--action_env={name}={value}" for name, value in variables.items())]
    replace_in(workspace.root / "x/BUILD.bazel", "    torch =", "    rounds = 2,\n    torch =")
    before = pool.actions()
    result = last_json(workspace.tool("minify", "x", "--json", flags=flags))
    assert (result["ops_after"], result["complete"]) == (1, True)
    assert pool.actions() - before == {"gpu": 2}


@pytest.mark.slow
def test_a_minification_has_the_same_bytes_however_it_is_run(workspace, pool, tmp_path):
    path = workspace.capture("model/encoder.py", "accuracy")
    target, build_file = f"{label(path)}.minify", workspace.root / path / "BUILD.bazel"
    replace_in(build_file, "    manifest =", '    exec_properties = {"Pool": "gpu"},\n    manifest =')
    workspace.bazel("build", target)
    local = result_of(workspace, path)
    record = Repro.open(workspace.root / "bazel-bin" / path / f"{path.name}.minify").manifest.minified
    assert (record.complete, record.ops_after) == (True, 1)

    before = pool.actions()
    command = workspace.command("build", *pool.flags, target)
    with subprocess.Popen(command, **workspace.options) as build:
        kill_in_mid_action(pool, build)
        pool.control("start")
    assert build.returncode == 0
    assert result_of(workspace, path) == local
    assert pool.actions() - before == {"gpu": 4}

    with consumer(tmp_path) as second:
        (second.root / path).parent.mkdir()
        subprocess.check_call(["cp", "-r", workspace.root / path, second.root / path])
        spawns = second.spawns("build", *pool.flags, target)
        assert [spawn["runner"] for spawn in spawns] == ["remote cache hit"] * 4
        assert result_of(second, path) == local

    budget = f"--@rules_repro//repro:queries_per_round={record.queries // 3 + 1}"
    spawns = workspace.spawns("build", *pool.flags, "--remote_download_all", budget, target)
    assert [spawn["runner"] for spawn in spawns] == ["remote"] * 4
    rounds = [Repro.open(p) for p in sorted((workspace.root / "bazel-bin" / path).glob("*.round?"))]
    assert [result.manifest.minified.complete for result in rounds] == [False, False, True]
    assert result_of(workspace, path) == local


def kill_in_mid_action(pool, build):
    """Once the engine runs on the GPU worker, kills that worker and all that it has started."""
    worker, deadline = pool.pid("worker-gpu"), time.monotonic() + _START_SECONDS
    while not any("torch_repro._torch.worker" in command for command in descendants(worker).values()):
        assert build.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.2)
    for pid in [worker, *descendants(worker)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def descendants(pid):
    """From each id to its command line."""
    found = {}
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                found |= {child: Path(f"/proc/{child}/cmdline").read_text(), **descendants(child)}
    return found
