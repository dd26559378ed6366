"""The driver behind `bazel run //repro:minify`, with a stand-in for the nested build."""

import json

import pytest

from targets.samples import write_sample
from torch_repro._bazel.build import Failed
from torch_repro._build_entry import bazel_run
from torch_repro._cli.main import main
from torch_repro._commands import toolchains


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The labels and the command line of each nested build, in a workspace with two broken repros."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BUILD_WORKSPACE_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("TORCH_REPRO_BAZEL", "bazel")
    (tmp_path / "MODULE.bazel").touch()
    for name in ("bad_build", "bad_manifest", "good"):
        write_sample(tmp_path / name)
    (tmp_path / "bad_build/BUILD.bazel").write_text("torch_repro(")
    (tmp_path / "bad_manifest/repro.yaml").write_text("onwer: me")
    builds = []

    def build(client, labels, *flags):
        builds.append((labels, client.command("build")))
        return dict.fromkeys(labels, Failed(125, "It was built."))

    monkeypatch.setattr(bazel_run, "build", build)
    monkeypatch.setattr(toolchains, "build", build)
    return builds


def rows(capsys):
    return json.loads(capsys.readouterr().out.splitlines()[-1])["repros"]


@pytest.mark.parametrize("named", [[], ["//..."], ["bad_build", "bad_manifest", "good"]])
def test_minify_reports_what_it_cannot_read_and_builds_the_rest(builds, capsys, named):
    assert bazel_run.main(["minify", "--json", "--bazel-flag=--config=far", *named], any_torch=False) == 125
    errors = {row["repro"]: row["error"] for row in rows(capsys)}
    assert "BUILD.bazel" in errors["bad_build"] and "`onwer`" in errors["bad_manifest"]
    assert errors["good"] == "It was built."
    ((labels, command),) = builds
    assert (labels, "--config=far" in command) == (["//good:good.minify"], True)


def test_status_does_so_too(builds, capsys):
    assert main(["status", "--toolchain=other", "--update", "--json", "--bazel-flag=--config=far"]) == 125
    found = {row["path"]: row.get("error") or row["detail"] for row in rows(capsys)}
    assert "BUILD.bazel" in found["bad_build"] and "`onwer`" in found["bad_manifest"]
    ((labels, command),) = builds
    assert (labels, "--config=far" in command) == (["//good:_good.verdict"], True)


def test_a_gate_over_no_repro_is_red(builds, tmp_path):
    assert bazel_run.main(["gate", "//empty/...", "--junit=out.xml"], any_torch=False) == 2
    assert "There is no repro to gate" in (tmp_path / "out.xml").read_text()
