import pytest

from targets.samples import write_sample
from torch_repro._bazel import packages
from torch_repro._bazel.client import Client, split_run_command
from torch_repro._targets.workspace import Workspace


@pytest.mark.parametrize(
    ("typed", "startup", "flags"),
    [
        ("run //repro:minify", "", ""),
        ("--output_base=o run --config=a //repro:minify -- x --jobs 2", "--output_base=o", "--config=a"),
        ("run --config a -c opt //repro:minify x", "", "--config a -c opt"),
        ("run --platforms //p:q //repro:minify --nobuild", "", "--platforms //p:q --nobuild"),
        ("run -s //repro:minify --config a", "", "-s --config a"),
        ("run --platforms //p:q -s //repro:minify", "", "--platforms //p:q -s"),
        ("run --run_env A=b --script_path=s --@r//:t=x //repro:minify", "", "--@r//:t=x"),
        ("test //x", "", ""),
    ],
)
def test_the_flags_of_bazel_run_are_told_from_its_target(typed, startup, flags):
    assert split_run_command(typed.split()) == (startup.split(), flags.split())


def test_paths_labels_and_patterns_name_the_repros_that_bazel_sees(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/one", "a/two", "ignored/three", "nested/four"):
        write_sample(tmp_path / name)
    (tmp_path / "MODULE.bazel").touch()
    (tmp_path / "nested/MODULE.bazel").touch()
    (tmp_path / ".bazelignore").write_text("ignored\n\n")

    def names(*words):
        return [path.name for path in packages.directories(words, Workspace.around(tmp_path))]

    assert names("//...") == ["one", "two"]
    assert names("//a/two:two.minify", "a/one", "a/...") == ["two", "one"]


@pytest.mark.parametrize(
    ("launcher", "flags", "warns"), [("", [], True), ("", ["-c"], False), ("b", [], False)]
)
def test_the_user_is_told_when_the_flags_of_bazel_run_cannot_be_found(
    tmp_path, monkeypatch, capsys, launcher, flags, warns
):
    (tmp_path / "MODULE.bazel").touch()
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/bazel").touch(0o755)
    monkeypatch.setenv("BUILD_WORKSPACE_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("TORCH_REPRO_BAZEL", raising=False)
    if launcher:
        monkeypatch.setenv("TORCH_REPRO_BAZEL", launcher)
    Client.around(tmp_path, flags).announce("build", "//x")
    assert ("--bazel-flag" in capsys.readouterr().err) == warns
