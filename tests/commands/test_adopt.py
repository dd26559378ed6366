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
