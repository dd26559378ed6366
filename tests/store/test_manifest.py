"""repro.yaml as people edit it, and as they break it."""

import dataclasses
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given

from support.texts import TEXTS
from targets import samples
from torch_repro._errors import ReproError
from torch_repro._store import manifest as model
from torch_repro._store.manifest import Signature, State
from torch_repro._store.manifest_yaml import dump_manifest, read_manifest
from torch_repro._store.repro import Repro


@pytest.fixture
def repro(tmp_path):
    return samples.write_files(tmp_path / "x", expect="pass")


def edited(repro, edit):
    path = repro.path / "repro.yaml"
    text = edit(before := path.read_text())
    assert text != before
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Repro.open(repro.path)


EDITS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "comments": lambda text: "# Ask Zoë.\n---\n" + text.replace("\n", "  # why: <<<<<<< not\n\n"),
    "case": lambda text: text.replace("expect: pass", "Expect: PASS").replace(
        "stage: dynamo", "STAGE: Dynamo"
    ),
    "order": lambda text: yaml.safe_dump(yaml.safe_load(text), sort_keys=True),
    "flow": lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True),
    "yes": lambda text: text.replace("verified: true", "verified: Yes"),
    "empty key": lambda text: text + "owner:\n",
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_of_form_means_the_same(repro, edit):
    after = edited(repro, edit)
    assert (after.manifest, after.digest) == (repro.manifest, repro.digest)


def adding(line):
    return lambda text: text + line + "\n"


def changing(old, new):
    return lambda text: text.replace(old, new)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (changing("expect:", "expcet:"), "`expcet` is not a known key (did you mean `expect`?)"),
        (changing("  backend:", "  bakend:"), "`state.bakend` is not a known key"),
        (changing("expect: pass", "expect: maybe"), "`expect` must be one of fail, pass"),
        (changing("verified: true", "verified: 1"), "`verified` must be true or false, not 1"),
        (changing("torch: 2.13.0+cpu", "torch: 2.13"), "`toolchain.torch` must be text"),
        (changing("kind: compile_error\n", ""), "`kind` is missing"),
        (
            changing("format: 2", "format: 3\nnovelty: 1"),
            "has format 3, and this release reads formats up to 2",
        ),
        (changing("format: 2", "format: 0"), "there is no format 0"),
        (changing("state:", "state:\n  default_dtype: flaot32"), "not 'flaot32'"),
        (changing("state:", "state:\n  settings: {a: {1: b}}"), "must be text, not 1"),
        (changing(samples.DIGEST, "../../secret"), "'../../secret' is not a SHA-256 digest"),
        (
            changing("stage:", "<<<<<<< HEAD\nowner: a\n=======\nowner: b\n>>>>>>> theirs\nstage:"),
            ":2 has an unresolved merge",
        ),
        (adding("expect: fail"), "`expect` is given twice"),
        (adding("Expect: fail"), "`expect` is given twice"),
        (adding("timeout: .nan"), "`timeout` must be above zero"),
        (adding("owner: [unclosed"), "is not valid YAML"),
        (adding("owner: !!bool perhaps"), "is not valid YAML"),
        (adding("owner: \0"), "is not valid YAML"),
        (adding("notes: &a [x]\nimports: *a"), "uses the YAML alias *a"),
        (lambda text: text.encode("utf-16"), "is not UTF-8"),
        (lambda text: "", "the top level must be a mapping"),
    ],
)
def test_a_fault_is_named_with_its_file(repro, edit, problem):
    with pytest.raises(ReproError, match=re.escape(problem)) as caught:
        edited(repro, edit)
    assert str(caught.value).startswith(str(repro.path / "repro.yaml"))
    assert "\n" not in str(caught.value)


def test_a_tag_builds_no_object(repro, tmp_path):
    with pytest.raises(ReproError, match="not valid YAML"):
        edited(repro, adding(f"owner: !!python/object/apply:os.mkdir ['{tmp_path}/made']"))
    assert not (tmp_path / "made").exists()


def test_the_digest_covers_what_is_judged_and_not_what_is_noted(repro):
    assert edited(repro, adding("owner: me")).digest == repro.digest
    assert edited(repro, adding("strict_accuracy: true")).digest != repro.digest


def test_any_text_comes_back_as_it_was(repro):
    @given(TEXTS)
    def check(text):
        state = State(settings={text: [text, {text: text}]})
        manifest = dataclasses.replace(
            repro.manifest,
            summary=text,
            notes=(text,),
            signature=Signature("run", text, text, (text,)),
            state=state,
        )
        (repro.path / "repro.yaml").write_text(dump_manifest(manifest), encoding="utf-8")
        assert read_manifest(repro.path / "repro.yaml") == manifest

    check()


def test_the_docs_describe_every_key():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    records = [item for item in vars(model).values() if dataclasses.is_dataclass(item)]
    keys = {field.name for record in records for field in dataclasses.fields(record)}
    assert {key for key in keys if f"`{key}`" not in page} == set()
