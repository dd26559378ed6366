import shutil

import pytest

from support.commands import torch_repro
from targets.samples import DIGEST, write_sample
from torch_repro._cli.main import main
from torch_repro._store.repro import Repro
from torch_repro._targets.starlark import read_calls

BUILD = """\
compile_test(
    name = "test",
    # Ours.
    main = "train.py",
    runner = "//:runner",
    deps = [":model"],
)
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    for name, text in {"MODULE.bazel": "", "model/BUILD": BUILD, "model/layers.py": ""}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    write_sample(tmp_path / "outputs/repros/new", imports=("layers",))
    return tmp_path


def test_a_repro_gets_the_libraries_of_its_test_and_is_listed_there_once(root):
    archive = shutil.make_archive("outputs", "zip", "outputs")
    for source in (archive, "outputs"):
        assert main(["adopt", "//model:test", "--from", source]) == 0
    known = '    known = ["//repros/new"],\n'
    assert (root / "model/BUILD").read_text() == BUILD.replace("    # Ours.", known + "    # Ours.")
    (call,) = read_calls(root / "repros/new/BUILD.bazel")
    assert [call.get(key) for key in ("deps", "runner", "visibility")] == [
        ["//model"],
        "//:runner",
        ["//model:__pkg__"],
    ]
    assert Repro.open(root / "repros/new").import_roots == [root / "model"]
    assert (root / "repros/new/storages" / DIGEST).exists()
    assert (root / "repros/new/.gitignore").read_text() == "/storages/\n"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["//model:test"], "holds no repro"),
        (["//model:other"], "no test named other"),
        (["//nowhere:test"], "not a package"),
        (["//model:test", "--from", "model/BUILD"], "cannot be unpacked"),
    ],
)
def test_bad_arguments_get_a_sentence(root, capsys, arguments, says):
    assert main(["adopt", *arguments]) == 2
    assert says in capsys.readouterr().err
    assert (root / "model/BUILD").read_text() == BUILD


def test_a_compile_test_never_runs_over_repros_of_the_tree(tmp_path):
    write_sample(tmp_path / "repros/x")
    done = torch_repro("compile-test", "--", "python", "-c", "pass", cwd=tmp_path)
    assert (done.status, "holds repros already" in done.stderr) == (2, True)


def test_adopting_again_in_a_fresh_clone_brings_the_tensors_and_keeps_the_edits(root):
    arguments = ["adopt", "//model:test", "--from", "outputs", "--out", "bugs"]
    assert main(arguments) == 0
    manifest = root / "bugs/new/repro.yaml"
    manifest.write_text(text := manifest.read_text() + "owner: ml  # Ours.\n")
    shutil.rmtree(root / "bugs/new/storages")
    assert main(arguments) == 0
    assert ((root / "bugs/new/storages" / DIGEST).exists(), manifest.read_text()) == (True, text)
    assert read_calls(root / "model/BUILD")[0].get("known") == ["//bugs/new"]


@pytest.mark.parametrize(
    "known", ["OLD", "None", '("//old",)', "OLD if True else []", "[item for item in OLD]", "OLD + OLD"]
)
def test_known_may_be_any_expression(root, known):
    (root / "model/BUILD").write_text(f'OLD = ["//old"]\ncompile_test(name = "test", known = {known})\n')
    assert main(["adopt", "//model:test", "--from", "outputs"]) == 0
    assert main(["adopt", "//model:test", "--from", "outputs"]) == 0
    given = {}
    exec((root / "model/BUILD").read_text(), {"compile_test": given.update})
    assert sorted(given["known"]) == sorted([*(eval(known, {"OLD": ["//old"]}) or ()), "//repros/new"])


def test_a_repro_gets_the_library_of_its_import_and_what_is_left_to_edit_is_said(root, capsys):
    text = 'py_library(name = "layers", srcs = ["layers.py"])\ncompile_test(name = "test", **COMMON)\n'
    (root / "model/BUILD").write_text(text)
    assert main(["adopt", "//model:test", "--from", "outputs"]) == 0
    assert read_calls(root / "repros/new/BUILD.bazel")[0].get("deps") == ["//model:layers"]
    assert (root / "model/BUILD").read_text() == text
    said = capsys.readouterr().out
    assert 'Add "//repros/new" to `known`' in said
    assert 'Add "//repros:__subpackages__" to the visibility of //model:layers' in said

    visible = 'package(default_visibility = ["//repros:__subpackages__"])\n'
    (root / "model/BUILD").write_text(visible + text.replace(", **COMMON", ""))
    assert main(["adopt", "//model:test", "--from", "outputs"]) == 0
    assert "Add " not in capsys.readouterr().out


@pytest.mark.parametrize("kept", ["bazel-testlogs/model/", "model/", ""])
def test_the_tests_own_repros_are_found_in_a_download_of_many_tests_outputs(root, kept):
    write_sample(root / "others/repros/unrelated")
    for test, outputs in {"test": "outputs", "other_test": "others"}.items():
        shutil.make_archive(f"logs/{kept}{test}/test.outputs/outputs", "zip", outputs)
    assert main(["adopt", "//model:test", "--from", shutil.make_archive("artifact", "zip", "logs")]) == 0
    assert [path.name for path in (root / "repros").iterdir()] == ["new"]
