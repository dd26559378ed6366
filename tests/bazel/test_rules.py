"""What the rules declare, and what they say when something is missing."""

import base64
import shutil

from bazel.harness import CPU, replace_in
from targets.blob_server import blob_server
from targets.samples import DIGEST, write_sample

PLATFORMS = "--extra_execution_platforms=//platforms:gpu,//platforms:cpu"
STORE = {
    "MODULE.bazel": """
repro = use_extension("@rules_repro//repro:extensions.bzl", "repro")
repro.blob_store(index = "//:repro_blobs.txt", urls = ["{url}"])
use_repo(repro, "torch_repro_blobs")
""",
    "WORKSPACE": """
load("@rules_repro//repro:repositories.bzl", "torch_repro_blob_store")
torch_repro_blob_store(index = "//:repro_blobs.txt", urls = ["{url}"])
load("@torch_repro_blobs//:defs.bzl", "fetch_blobs")
fetch_blobs()
""",
}


def test_each_device_goes_to_its_platform(workspace):
    for device, platform in {"cpu": "//platforms:cpu", "cuda": "//platforms:gpu"}.items():
        write_sample(workspace.root / device, device=device)
        targets = " + ".join(f"//{device}:{device}.{name}" for name in ("minify", "analyze", "test"))
        actions = workspace.actions(targets, PLATFORMS, "--noinclude_artifacts")
        assert [action["Execution platform"].lstrip("@") for action in actions] == [platform] * 6


def test_local_actions_and_tests_take_turns_on_the_gpu(every_bazel, tmp_path):
    """The runner is a script that fails if another one is running."""
    workspace, lock = every_bazel, tmp_path / "gpu"
    script = f"""#!/bin/sh
mkdir {lock} && sleep 2 && rmdir {lock} || exit 1
for word; do case $word in --json-file=*) touch "${{word#*=}}";; esac; done
"""
    (workspace.root / "turns").mkdir()
    workspace.append("turns/run.sh", script)
    (workspace.root / "turns/run.sh").chmod(0o755)
    workspace.append(
        "turns/BUILD.bazel",
        'genrule(name = "turns", srcs = ["run.sh"], outs = ["copy.sh"], cmd = "cp $< $@", executable = True, '
        'visibility = ["//visibility:public"])',
    )
    targets = []
    for name in "ab":
        write_sample(workspace.root / name, device="cuda")
        replace_in(
            workspace.root / name / "BUILD.bazel", "    torch =", '    runner = "//turns",\n    torch ='
        )
        targets += [f"//{name}:_{name}.verdict", f"//{name}:{name}.test"]
    room = ["--jobs=8", "--local_test_jobs=8", "--local_resources=cpu=64", "--local_resources=memory=64000"]
    assert "2 tests pass" in workspace.bazel("test", "--spawn_strategy=local", *room, *targets)


def test_an_undeclared_torch_says_what_to_declare_and_one_flag_picks_another(workspace):
    write_sample(workspace.root / "x", torch="1.0")
    output = workspace.bazel("build", "//x", status=1)
    assert "asks for torch 1.0" in output
    assert "repro.toolchain(" in output
    flag = "--@rules_repro//repro:toolchain"
    assert "asks for torch nothing" in workspace.bazel("build", f"{flag}=nothing", "//x", status=1)
    assert "reproduced" in workspace.bazel("run", f"{flag}={CPU}", "//x", status=10)


def test_attributes_are_checked_against_the_manifest(workspace):
    write_sample(workspace.root / "x")
    replace_in(workspace.root / "x/repro.yaml", "2.13.0+cpu", "9.0.0")
    assert "has torch 9.0.0, and its torch_repro() says 2.13.0+cpu" in workspace.bazel("run", "//x", status=2)


def test_a_result_never_takes_the_place_of_the_users_files(workspace):
    write_sample(workspace.root / "x")
    for verb in ("minify", "analyze"):
        assert "it is not replaced" in workspace.tool(verb, "x", "--out", "model", status=2)
    assert (workspace.root / "model/train.py").exists()


def test_a_local_only_repro_stays_off_remote_executors_and_caches(workspace):
    write_sample(workspace.root / "x", local_only=True)
    actions = workspace.actions(
        "//x:x.minify + //x:x.analyze + //x:x.test + //x:_x.verdict", "--noinclude_artifacts"
    )
    assert ["no-remote:" in action["ExecutionInfo"] for action in actions] == [True] * 7

    replace_in(workspace.root / "x/BUILD.bazel", "    local_only = True,\n", "")
    assert "needs local_only = True" in workspace.bazel("build", "//x:x.minify", status=1)


def test_a_checkout_without_blobs_is_told_so_until_they_are_pushed(every_bazel, monkeypatch):
    bazel, storages = every_bazel, every_bazel.root / "x/storages"
    write_sample(bazel.root / "x")
    hidden = storages.rename(bazel.root / "hidden")
    assert bazel.spawns("build", "//x:all") == []
    assert f"{DIGEST} is missing" in bazel.bazel("test", "//x:all", status=3)

    hidden.rename(storages)
    (bazel.root / "netrc").write_text("machine 127.0.0.1 login ml password secret\n")
    monkeypatch.setenv("NETRC", str(bazel.root / "netrc"))
    with blob_server(f"Basic {base64.b64encode(b'ml:secret').decode()}") as (url, _):
        assert "may evict" in bazel.tool("push", "x", "--to", url)
        shutil.rmtree(storages)
        for name, text in STORE.items():
            bazel.append(name, text.format(url=url))
        # Without the repository cache, which may hold the blob from an earlier run.
        bazel.bazel("test", "--repository_cache=", "//x:x.test")
