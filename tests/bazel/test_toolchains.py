"""Toolchains other than the default, and what a toolchain keeps out."""

import filecmp
import json
import os
import shutil

import pytest

from bazel.harness import CPU, CUDA, consumer, fetched, label, last_json, replace_in
from targets.samples import ANOTHER_BUG, FIXED, write_minified, write_sample
from torch_repro._store.repro import Repro

pytestmark = pytest.mark.slow

# A shell, grep, the C library, and /proc, by which programs find their own libraries. No compiler, header or Python.
SYSTEM = ("/bin/sh", "/bin/bash", "/bin/grep", "/lib/x86_64-linux-gnu", "/lib64", "/proc")
OWN_TOOLCHAIN = """
repro = use_extension("@rules_repro//repro:extensions.bzl", "repro")
repro.toolchain(name = "mine", lock = "//:torch.lock.json", host_compiler = True)
"""


def test_the_pinned_compiler_serves_in_a_hermetic_sandbox(workspace):
    path = workspace.capture("model/encoder.py", "accuracy")
    flags = ["--experimental_use_hermetic_linux_sandbox", "--spawn_strategy=linux-sandbox"]
    flags += [f"--sandbox_add_mount_pair={os.path.realpath(part)}:{part}" for part in SYSTEM]
    assert last_json(workspace.tool("minify", path, "--json", flags=flags))["ops_after"] == 1


def test_only_a_cuda_repro_has_the_gpu_platform_and_the_cuda_files(workspace):
    workspace.share(CUDA)
    write_sample(workspace.root / "cpu")
    write_sample(workspace.root / "cuda", device="cuda", torch="2.14.1+cu130")
    for name, on_gpu in {"cpu": False, "cuda": True}.items():
        actions = workspace.actions(f"//{name}:{name}.minify + //{name}:{name}.analyze", "--config=pool")
        assert len(actions) == 5
        for action in actions:
            assert ("//platforms:gpu" in action["Execution platform"]) == on_gpu
            for file in ("libtorch_cuda.so", "libcudnn.so", "libtriton.so"):
                assert (file in action["Inputs"]) == on_gpu


def test_status_tells_what_an_upgrade_changes_and_moves_the_repros(workspace):
    workspace.share(CUDA)
    newer = 'if torch.__version__ >= "2.14": {}\n        else: raise NotImplementedError("no lowering")'
    write_sample(workspace.root / "repros/changed", newer.format(ANOTHER_BUG))
    # As in CI, this one has only its committed files.
    write_minified(write_sample(workspace.root / "repros/fixed"), newer.format(FIXED))
    shutil.rmtree(workspace.root / "repros/fixed/storages")
    write_sample(workspace.root / "repros/kept")
    rows = last_json(workspace.tool("status", "--toolchain", CUDA, "--update", "--json"))["repros"]
    assert [row["change"] for row in rows] == ["changed", "fixed", "kept"]
    assert Repro.open(workspace.root / "repros/fixed").manifest.toolchain.torch == "2.14.1+cu130"
    assert "3 tests pass" in workspace.bazel("test", "//repros/...")


def test_a_lock_of_ones_own_is_fetched_and_a_change_to_it_runs_actions_again(tmp_path):
    with consumer(tmp_path, "bzlmod-9") as bazel:
        path = bazel.capture("model/encoder.py", "compile_error", status=1)
        target, lock = f"{label(path)}.minify", bazel.root / "torch.lock.json"
        replace_in(bazel.root / path / "BUILD.bazel", "    torch =", "    rounds = 1,\n    torch =")
        bazel.tool("lock", "2.13.0", "--python", "3.11", "--gxx", "14", "--out", lock.name)
        assert "://" not in lock.read_text()
        bazel.append("MODULE.bazel", OWN_TOOLCHAIN)
        assert len(bazel.spawns("build", target)) == 1
        assert bazel.spawns("build", target) == []

        content = json.loads(lock.read_text())
        content["wheels"] = {pin: digest for pin, digest in content["wheels"].items() if "fsspec" not in pin}
        lock.write_text(json.dumps(content))
        assert len(bazel.spawns("build", target)) == 1

        (mine,) = bazel.output_base.glob("external/*torch_repro_toolchain_mine")
        assert not (mine / "env/bin/g++").exists()
        # Another place, time and Bazel give the same bytes, or no two clients would share a cache.
        (torch,) = mine.glob("env/lib/*/site-packages/torch")
        files = [file.relative_to(mine) for file in torch.rglob("*") if file.is_file()]
        assert filecmp.cmpfiles(mine, fetched(CPU), files, shallow=False)[1:] == ([], [])
