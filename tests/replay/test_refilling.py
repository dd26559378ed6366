"""Capturing or adopting again where storages/ is missing, and tensors that git must never see."""

import shutil
import subprocess

import pytest

from store.test_files import killed_everywhere
from support.cases import case_of
from support.written import contents
from targets.samples import write_minified
from torch_repro._replay.filing import file_repro
from torch_repro._replay.stored import case_of as checked_case_of
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Manifest, Signature, Toolchain
from torch_repro._store.repro import Repro
from torch_repro._targets.starlark import read_calls


@pytest.fixture
def capture(tmp_path):
    blobs = Blobs((tmp_path / "blobs",))

    def capture(data, line=1):
        text = f"""
            def graph(x):
                y = torch.sin(x)  # model.py:{line}
                return (y,)
            def inputs(make):
                return [make.tensor(make.storage("{blobs.put(data)}", nbytes={len(data)}), ({len(data) // 4},))]
        """
        case = case_of(text, random_state={"cpu": blobs.put(data * 2)})
        manifest = Manifest(
            stage="dynamo", kind="crash", signature=Signature("run"), verified=True, toolchain=Toolchain("2")
        )
        return file_repro(tmp_path / "tree/out", case, manifest, blobs)

    return capture


def add(path, before="", after=""):
    path.write_text(before + path.read_text() + after)


def test_a_repro_that_has_its_tensors_stays_as_it_is(capture):
    before = contents(path := capture(b"aaaa"))
    assert (capture(b"bbbb"), capture(b"bbbb", line=2), contents(path)) == (path, path, before)


def test_the_same_tensors_change_no_text(capture):
    before = contents(path := capture(b"aaaa"))
    shutil.rmtree(path / "storages")
    assert (capture(b"aaaa"), contents(path)) == (path, before)


@pytest.mark.parametrize(("data", "line"), [(b"bbbb", 1), (b"bbbbcccc", 1), (b"bbbb", 2)])
def test_other_tensors_come_in_and_the_users_edits_stay(capture, data, line):
    path = capture(b"aaaa")
    write_minified(Repro.open(path))
    add(path / "repro.py", before="# Our licence.\n")
    add(path / "repro.yaml", before="# Ours.\nowner: ml  # Since May.\n")
    add(path / "BUILD.bazel", after='filegroup(name = "ours")\n')
    (path / ".gitignore").write_text("*.log\n")
    shutil.rmtree(path / "storages")

    assert capture(data, line) == path
    repro = Repro.open(path)
    assert checked_case_of(repro).tensor_bytes == len(data)
    assert sorted(contents(path / "storages").values()) == [data, data * 2]
    assert (repro.is_as_verified, bool(repro.fresh_minified())) == (True, True)
    assert repro.source.startswith("# Our licence.\n")
    assert (path / "repro.yaml").read_text().startswith("# Ours.\nowner: ml  # Since May.\n")
    target, ours = read_calls(path / "BUILD.bazel")
    assert sorted(target.get("data")) == [f"storages/{digest}" for digest in sorted(repro.manifest.blobs)]
    assert (ours.get("name"), (path / ".gitignore").read_text()) == ("ours", "*.log\n/storages/\n")


def test_an_edited_graph_is_left_alone_and_the_new_repro_goes_beside_it(capture):
    path = capture(b"aaaa")
    (path / "repro.py").write_text((path / "repro.py").read_text().replace("sin", "cos"))
    shutil.rmtree(path / "storages")
    before = contents(path)
    new = capture(b"bbbb")
    assert (new.name, capture(b"bbbb"), contents(path)) == (f"{path.name}_2", new, before)
    assert read_calls(new / "BUILD.bazel")[0].get("name") == new.name
    assert checked_case_of(Repro.open(new)).op_count == 1


def test_an_edited_state_stays_and_is_not_called_verified(capture):
    path = capture(b"aaaa")
    (path / "repro.yaml").write_text(
        (path / "repro.yaml").read_text().replace("\nstate:", "\nstate:\n  threads: 3")
    )
    shutil.rmtree(path / "storages")
    repro = Repro.open(capture(b"bbbb"))
    assert (repro.path, checked_case_of(repro).state.threads, repro.is_as_verified) == (path, 3, False)


@pytest.mark.parametrize("again", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_git_sees_no_tensor_whenever_we_die_and_the_next_capture_mends(capture, tmp_path, again):
    tree = tmp_path / "tree"
    subprocess.run(["git", "init", "-q", tree], check=True)

    def start():
        shutil.rmtree(tree / "out", ignore_errors=True)
        if again:
            shutil.rmtree((path := capture(b"aaaa")) / "storages")
            (path / ".gitignore").unlink()

    def check():
        listed = subprocess.check_output(
            ["git", "ls-files", "-oz", "--exclude-standard"], cwd=tree, text=True
        )
        assert [name for name in listed.split("\0")[:-1] if b"TENS" in (tree / name).read_bytes()] == []
        repro = Repro.open(capture(b"TENS"))
        assert (len(list((tree / "out").iterdir())), checked_case_of(repro).op_count) == (1, 1)
        assert (
            len(set(read_calls(repro.path / "BUILD.bazel")[0].get("data")) & set(contents(repro.path))) == 2
        )
        start()

    start()
    assert killed_everywhere(lambda: capture(b"TENS"), check) > 20
