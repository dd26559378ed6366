"""The user's path in a monorepo, whose bug needs a custom op from one of its own libraries."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from bazel.harness import CPU, fetched, label, last_json, replace_in, run
from support.releases import OWN, index  # noqa: F401
from torch_repro._store.repro import Repro

BROKEN, MENDED = "x.clone().t()", "x.t().contiguous()"


def test_capture_minify_and_gate(every_bazel):
    bazel = every_bazel
    path = bazel.capture("-m", "model.train", status=1)
    directory, target = bazel.root / path, label(path)
    run(["buildifier", "-mode=check", "-lint=warn", directory / "BUILD.bazel"])

    output = bazel.tool("minify", path, "--json")
    assert "3 operations" in output
    assert [last_json(output)[key] for key in ("ops_after", "complete")] == [1, True]
    assert "consumer.flip_axes" in (directory / "minified/repro.py").read_text()
    assert bazel.spawns("build", f"{target}.minify") == []

    output = bazel.bazel("test", "--test_output=all", f"{target}.test")
    assert "The known bug is still there" in output
    assert "The minified form: reproduced" in output

    replace_in(bazel.root / "ops/flip.py", BROKEN, MENDED)
    output = bazel.bazel("test", f"{target}.test", status=3)
    assert "The original form: passed" in output
    report = bazel.root / "bazel-testlogs" / path / f"{path.name}.test/test.xml"
    assert '<failure message="The bug is fixed' in report.read_text()

    blob = next((directory / "storages").iterdir())
    blob.write_bytes(bytes(blob.stat().st_size))
    assert f"{blob.name} was altered" in bazel.tool("minify", path, status=2)


@pytest.mark.slow
def test_a_new_failure_is_red_until_it_is_adopted(every_bazel):
    bazel = every_bazel
    assert "adopt -- //model:train_test" in bazel.bazel("test", "//model:train_test", status=3)
    (path,) = last_json(bazel.tool("adopt", "//model:train_test", "--json"))["repros"]
    output = bazel.bazel("test", "--test_output=all", "//model/...", "//repros/...")
    assert "Known failure, allowed" in output
    assert "The known bug is still there" in output

    replace_in(bazel.root / path / "repro.yaml", "expect: fail", "expect: pass")
    assert "A fixed bug has come back" in bazel.bazel("test", "//model:train_test", status=3)


@pytest.mark.slow
def test_a_runner_brings_its_own_torch(workspace):
    workspace.configure("--extra_toolchains=@bazel_tools//tools/python:autodetecting_toolchain")
    # This Python may be below /tmp, which the sandbox hides.
    workspace.configure("--noincompatible_sandbox_hermetic_tmp")
    output = workspace.bazel(
        "run", "//runner", "--", "capture", "--json", "--", "python", "-m", "model.train", status=1
    )
    (path,) = last_json(output)["repros"]
    target = label((workspace.root / path).relative_to(workspace.root))
    assert all(
        "torch_repro_toolchain_" not in action["Inputs"] for action in workspace.actions(f"{target}.minify")
    )
    assert last_json(workspace.tool("minify", target, "--json"))["ops_after"] == 1
    workspace.bazel("test", f"{target}.test")


@pytest.mark.slow
def test_each_verdict_of_a_bisection_is_a_cached_action(workspace, request):
    path = workspace.capture("-m", "model.train", status=1)
    # The index comes with a cache directory of its own, and Bazel must still be found there.
    installed = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rules_repro")
    request.getfixturevalue("index")
    (cache := Path(os.environ["XDG_CACHE_HOME"])).mkdir()
    (cache / "rules_repro").symlink_to(installed)
    arguments = ("bisect", path, "--from", OWN, "--to", "3.0.0", "--json")
    workspace.tool(*arguments)
    summaries = sorted((workspace.root / "bazel-bin" / path).glob("*.verdict*.json"))
    times = [summary.stat().st_mtime_ns for summary in summaries]
    assert last_json(workspace.tool(*arguments))["verdicts"] == {OWN: "reproduced", "3.0.0": "reproduced"}
    assert len(summaries) == 2 and [summary.stat().st_mtime_ns for summary in summaries] == times


@pytest.mark.slow
def test_dynamos_own_failure_has_the_same_targets(workspace):
    shutil.copy(Path(__file__).parents[1] / "capture/programs/functions.py", workspace.root)
    path = workspace.capture("functions.py", "cached")
    (workspace.root / "functions.py").unlink()
    result = last_json(workspace.tool("minify", path, "--json"))
    assert result["lines_after"] < result["lines_before"]
    assert "The minified form: reproduced" in workspace.bazel(
        "test", "--test_output=all", f"{label(path)}.test"
    )


@pytest.mark.slow
def test_an_export_keeps_its_libraries(workspace):
    path = workspace.capture("-m", "model.train", status=1)
    assert "imports ops.flip" in workspace.tool("export", path, "--out", "shared")
    run(["rm", "-r", workspace.root / path])
    assert "still there" in workspace.bazel("test", "--test_output=all", "//shared:shared.test")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "status"), [("accuracy", 10), ("compile_error", 1), ("runtime_error", 1)])
def test_a_bug_in_a_model_becomes_one_operation(workspace, kind, status):
    path = workspace.capture("model/encoder.py", kind, status=status)
    output = workspace.tool("minify", "--json")
    (result,) = last_json(output)["repros"]
    assert result["ops_before"] > 20
    assert result["ops_after"] == 1
    run([sys.executable, workspace.root / path / "minified/standalone.py"], status=10)
    assert (
        Repro.open(workspace.root / path / "minified").manifest.kind
        == Repro.open(workspace.root / path).manifest.kind
    )


@pytest.mark.slow
def test_analyze_is_a_build_action(workspace):
    path = workspace.capture("model/encoder.py", "accuracy")
    first = last_json(workspace.tool("analyze", path, "--json"))["divergences"][0]
    assert "relu" in first["op"]
    summary = workspace.root / "bazel-bin" / path / f"{path.name}.analyze.json"
    assert json.loads(summary.read_text())["divergences"][0] == first
    assert any((workspace.root / path / "analysis").glob("*.html"))


@pytest.mark.slow
def test_a_monorepo_with_its_own_torch_goes_from_a_red_test_to_a_guarded_fix(workspace, monkeypatch):
    bazel, root = workspace, workspace.root
    bazel.use_this_python()
    # Nothing can be fetched, and the toolchain that other tests share is empty.
    bazel.append("no_toolchain/WORKSPACE", "")
    replace_in(root / "user.bazelrc", str(fetched(CPU)), str(root / "no_toolchain"))
    bazel.append(
        "user.bazelrc", "build --@rules_repro//repro:runner=//runner --repository_disable_download\n"
    )
    run(["git", "init", "-q"], cwd=root)
    run(["git", "add", "model"], cwd=root)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(root))

    assert "\n::error " in bazel.bazel("test", "--test_output=errors", "//model:train_test", status=3)
    (path,) = last_json(bazel.tool("adopt", "//model:train_test", "--json"))["repros"]
    assert last_json(bazel.tool("minify", path, "--json"))["ops_after"] == 1
    replace_in(root / "model/train.py", "import torch\n", "# An unrelated edit.\nimport torch\n")
    shutil.rmtree(root / path / "storages")
    assert "2 tests pass" in bazel.bazel("test", "//model/...", "//repros/...")

    replace_in(root / "ops/flip.py", BROKEN, MENDED)
    output = bazel.bazel("test", "--test_output=all", "//model/...", "//repros/...", status=3)
    assert "Set `expect: pass`" in output and "The original was not run" in output
    assert "Known failure, no longer seen" in output
    assert "\n::error file=model/train.py,line=6," in output
    replace_in(root / path / "repro.yaml", "expect: fail", "expect: pass")
    assert "2 tests pass" in bazel.bazel("test", "//model/...", "//repros/...")
