"""Our edits to a file that people have written keep everything else in it."""

import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from targets.samples import write_files
from torch_repro._store.files import replace_text
from torch_repro._store.ignoring import ignore_blobs
from torch_repro._store.manifest import Cause, Signature, Toolchain
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import Repro
from torch_repro._store.yaml_edit import edited

EDITS = {
    "a value in a block": (
        "a:  # Beside.\n    # Above.\n    b: 1  # After.\n    c: 'x'\n",
        {"a": {"b": 2, "c": "x"}},
        "a:  # Beside.\n    # Above.\n    b: 2  # After.\n    c: 'x'\n",
    ),
    "a new key in a block": (
        "a:\n    b: 1  # One.\n# Next.\nd: 1\n",
        {"a": {"b": 1, "c": [2]}, "d": 1},
        "a:\n    b: 1  # One.\n    c:\n    - 2\n# Next.\nd: 1\n",
    ),
    "a block that goes": ("a:\n  # Why.\n  b: 1\nd: 1\n", {"d": 1}, "# Why.\n\nd: 1\n"),
    "an item that goes": (
        "a:\n- x\n- y  # Second.\n- z  # Third.\n",
        {"a": ["y", "z"]},
        "a:\n- y  # Second.\n- z  # Third.\n",
    ),
    "flow style": (
        "{a: {b: 1, c: 2}, d: [x]}  # All.\n",
        {"a": {"b": 3}, "d": ["x", "y"], "e": "f, g"},
        "{a: {b: 3}, d: [x, y], e: 'f, g'}  # All.\n",
    ),
    "a document's markers": ("---\na: 1\n...\n", {"a": 1, "b": "x\ny"}, '---\na: 1\nb: "x\\ny"\n...\n'),
    "an empty value": ("a:  # Nobody yet.\nb: 1", {"a": "me", "b": 1}, "a: me  # Nobody yet.\nb: 1\n"),
    "a sign in a string": ("a: '# no'\nb: |\n  # nor\nc: 1\n", {"c": 1}, "c: 1\n"),
}


@pytest.mark.parametrize(("text", "wanted", "result"), EDITS.values(), ids=EDITS)
def test_only_what_differs_is_written(text, wanted, result):
    assert edited(text, yaml.safe_load(text), wanted) == result


KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([2, 3, "x", "a, b: c", "two\nlines", "", None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(KEYS, VALUES, min_size=1)


@settings(max_examples=100)
@given(DOCUMENTS, DOCUMENTS, st.sampled_from([False, None, True]), st.sampled_from([12, 200]), st.booleans())
def test_any_edit_gives_the_new_value_and_keeps_every_comment(old, new, flow, width, commented):
    text = yaml.safe_dump(old, default_flow_style=flow, width=width)
    noted = "".join(f"{line}  # note{number}.\n" for number, line in enumerate(text.splitlines()))
    if commented and "\\\n" not in text and "'" not in text:
        text = noted
    result = edited(text, old, new)
    assert yaml.safe_load(result) == new
    assert sorted(re.findall(r"note\d+", result)) == sorted(re.findall(r"note\d+", text))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", b"\xef\xbb\xbfa\r\nnew\r\nb\r\n"),
        (b"a\nb\r\nc\r\n", b"a\nnew\r\nb\r\n"),
        (b"", b"a\nnew\nb\n"),
    ],
)
def test_a_file_keeps_its_line_ends_its_mode_and_its_links(tmp_path, old, new):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(old)
    real.chmod(0o640)
    link.symlink_to("real")
    replace_text(link, "a\nnew\nb\n")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, new, 0o640)


def test_a_gitignore_of_the_users_gets_one_more_line(tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"*.log\r\nnotes")
    for _ in range(2):
        ignore_blobs(tmp_path)
    assert (tmp_path / ".gitignore").read_bytes() == b"*.log\r\nnotes\r\n/storages/\r\n"


def test_defaults_that_are_written_out_stay(tmp_path):
    path = write_files(tmp_path / "x").path / "repro.yaml"
    path.write_text(text := path.read_text() + "attempts: 1\nupstream_issue: 123\n")
    repro = Repro.open(path)
    update_manifest(repro, replace(repro.manifest, toolchain=Toolchain("9.0.0")))
    assert path.read_text() == text.replace("2.13.0+cpu", "9.0.0")


@pytest.mark.parametrize(
    ("changes", "format"),
    [
        ({"expect": "pass"}, 1),
        ({"signature": Signature("run", causes=(Cause(("relu",), ("a.py:1",)),))}, 1),
        ({"signature": Signature("run", causes=(Cause(("relu",), functions=("a.py:f",)),))}, 2),
        ({"verified_digest": "0" * 64}, 2),
    ],
)
def test_format_1_becomes_format_2_when_it_gets_what_only_that_has(tmp_path, changes, format):
    repro = write_files(tmp_path / "x", format=1)
    assert update_manifest(repro, replace(repro.manifest, **changes)).manifest.format == format
