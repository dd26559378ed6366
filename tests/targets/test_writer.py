import ast
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from targets.samples import DIGEST, write_files, write_sample
from torch_repro._errors import ReproError
from torch_repro._store.manifest import Toolchain
from torch_repro._targets import next_commands
from torch_repro._targets.starlark import quote, read_calls
from torch_repro._targets.writer import rewrite_targets

OTHER = "f" * 64


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "MODULE.bazel").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def upgraded(repro):
    return replace(repro, manifest=replace(repro.manifest, toolchain=Toolchain("9.0"), blobs={OTHER: 1}))


def test_a_new_file_declares_every_blob_and_the_toolchain(root):
    write_sample(root / "x", device="cuda:1", local_only=True)
    assert (root / "x/BUILD.bazel").read_text() == (
        'load("@rules_repro//repro:defs.bzl", "torch_repro")\n\n'
        "torch_repro(\n"
        '    name = "x",\n'
        '    src = "repro.py",\n'
        f'    data = ["storages/{DIGEST}"],\n'
        '    device = "cuda",\n'
        "    local_only = True,\n"
        '    manifest = "repro.yaml",\n'
        '    torch = "2.13.0+cpu",\n'
        ")\n"
    )


@pytest.mark.parametrize(
    "data",
    [
        f'["storages/{DIGEST}", "notes.txt"]',
        f'[\n        "notes.txt",  # Why.\n        "storages/{DIGEST}",\n    ]',
        f'["storages/{DIGEST}"] + glob(["notes.txt"])',
    ],
)
def test_writing_again_keeps_what_the_user_added(root, data):
    repro = write_sample(root / "x")
    path = root / "x/BUILD.bazel"
    added = ["# Ours: né.\n", '    tags = ["ours"],  # Keep.\n', '\nfilegroup(name = "more")\n']
    text = (
        path.read_text()
        .replace(f'["storages/{DIGEST}"]', data)
        .replace("    torch =", added[1] + "    torch =")
    )
    path.write_text(added[0] + text + added[2])
    rewrite_targets(upgraded(repro))
    call = read_calls(path)[0]
    assert all(part in path.read_text() for part in added)
    assert ("# Why." in path.read_text()) == ("# Why." in data)
    assert call.get("torch") == "9.0"
    assert sorted(call.strings("data")) == ["notes.txt", f"storages/{OTHER}"]


def test_a_wrapper_of_the_macro_is_updated_too(root):
    repro = write_sample(root / "x")
    path = root / "x/BUILD.bazel"
    path.write_text(path.read_text().replace("torch_repro(", "our_repro("))
    rewrite_targets(upgraded(repro))
    assert [(call.function, call.get("torch")) for call in read_calls(path)] == [("our_repro", "9.0")]


@pytest.mark.parametrize(
    ("text", "problem"), [("torch_repro(", "not valid Starlark"), ("", "no torch_repro")]
)
def test_a_broken_file_is_named_and_left_alone(root, text, problem):
    repro = write_files(root / "x")
    (root / "x/BUILD.bazel").write_text(text)
    with pytest.raises(ReproError, match=f"BUILD.bazel.*{problem}"):
        rewrite_targets(repro)
    assert (root / "x/BUILD.bazel").read_text() == text


def test_imports_become_deps_or_a_note(root):
    (root / "lib/ops").mkdir(parents=True)
    (root / "lib/ops/mine.py").touch()
    (root / "lib/BUILD").write_text('py_library(name = "lib", srcs = glob(["**/*.py"]))')
    write_sample(root / "x", imports=("ops.mine", "elsewhere"), import_roots=("../lib",))
    (call,) = read_calls(root / "x/BUILD.bazel")
    assert call.get("deps") == ["//lib"]
    assert "# repro.py imports 'elsewhere'" in call.text


def test_a_buckconfig_chooses_buck2(tmp_path):
    (tmp_path / ".buckconfig").touch()
    write_sample(tmp_path / "x")
    assert [path.name for path in (tmp_path / "x").glob("BU*")] == ["BUCK"]
    assert next_commands(tmp_path / "x")[-1] == "buck2 test //x:x.test"


def test_printed_commands_quote_their_paths(root):
    write_sample(root / "a b")
    assert next_commands(root / "a b")[0] == "bazel run @rules_repro//repro:minify -- 'a b'"


@settings(derandomize=True, database=None)
@given(st.text())
def test_any_text_stays_one_string(text):
    assert ast.literal_eval(quote(text)) == text


@pytest.mark.parametrize(
    ("data", "blobs", "wanted"),
    [
        ('["z", "OLD", "a"]', "f", '["z", "F", "a"]'),
        ('["z", "OLD", "a"]', "ef", '["z", "E", "a", "F"]'),
        ('["z", "a", "OLD"]', "", '["z", "a"]'),
        ('[\n  "z",  # Why.\n  "OLD",\n  "a"\n]', "", '[\n  "z",  # Why.\n  "a"\n]'),
        ('[\n  "z",\n  "OLD"  # Big.\n]', "ef", '[\n  "z",\n  "E",  # Big.\n  "F",\n]'),
        ('MORE + ["OLD"]', "ef", 'MORE + ["E", "F"]'),
        ("MORE", "f", '["F"] + MORE'),
    ],
)
def test_a_list_keeps_its_order_and_a_file_its_line_ends_and_constants(root, data, blobs, wanted):
    def file(data):
        for name, digest in {"OLD": DIGEST, "E": "e" * 64, "F": OTHER}.items():
            data = data.replace(f'"{name}"', f'"storages/{digest}"')
        text = f'\ufeffTORCH = "2.13.0+cpu"\ntorch_repro(data = {data}, device = "cpu", torch = TORCH)\n'
        return text.replace("\n", "\r\n").encode()

    repro = write_files(root / "x")
    (root / "x/BUILD").write_bytes(file(data))
    rewrite_targets(replace(repro, manifest=replace(repro.manifest, blobs={key * 64: 1 for key in blobs})))
    assert (root / "x/BUILD").read_bytes() == file(wanted)
