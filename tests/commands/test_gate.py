import json
import shutil
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.in_process import replays_here  # noqa: F401
from targets.samples import ANOTHER_BUG, BUG, FIXED, KILLED, write_files, write_minified
from torch_repro._cli.junit import write_junit
from torch_repro._cli.main import main
from torch_repro._store.repro import Repro


def gate(repro, capsys):
    xml = repro.path / "result.xml"
    status = main(["gate", str(repro.path), "--junit", str(xml), "--json"])
    text, _, data = capsys.readouterr().out.rstrip().rpartition("\n")
    (entry,) = ElementTree.parse(xml).find("testsuite/testcase")
    assert entry.text == text
    return status, text, json.loads(data)["verdicts"], entry.tag


@pytest.mark.parametrize(
    ("expect", "backend", "status", "says", "junit"),
    [
        ("fail", BUG, 0, "still there", "system-out"),
        ("fail", FIXED, 12, "Set `expect: pass`", "failure"),
        ("fail", ANOTHER_BUG, 11, "different: KeyError", "failure"),
        ("pass", BUG, 10, "has come back", "failure"),
        ("pass", FIXED, 0, "still fixed", "system-out"),
        ("pass", KILLED, 125, "Could not judge", "error"),
    ],
)
def test_it_is_green_only_on_what_is_expected(tmp_path, capsys, expect, backend, status, says, junit):
    repro = write_files(
        tmp_path, backend, expect=expect, owner="ml", upstream_issue="#7", workaround="Use eager."
    )
    found, text, _, tag = gate(repro, capsys)
    assert (found, tag) == (status, junit)
    assert says in text
    assert text.endswith("Owner: ml\nUpstream issue: #7\nWorkaround: Use eager.")


def test_a_minified_form_that_fails_needs_no_blob_of_the_original(tmp_path, capsys):
    repro = write_files(tmp_path)
    write_minified(repro)
    shutil.rmtree(tmp_path / "storages")
    assert gate(repro, capsys)[::2] == (0, {"minified": "reproduced"})


@pytest.mark.parametrize(
    ("expect", "backend", "status"), [("fail", FIXED, 12), ("pass", FIXED, 0), ("pass", BUG, 10)]
)
@pytest.mark.usefixtures("replays_here")
def test_committed_files_alone_show_a_fix_and_guard_it(tmp_path, capsys, expect, backend, status):
    write_minified(write_files(tmp_path, expect=expect), backend)
    shutil.rmtree(tmp_path / "storages")
    found, text, verdicts, _ = gate(Repro.open(tmp_path), capsys)
    assert (found, list(verdicts)) == (status, ["minified"])
    assert "The original was not run" in text


def test_the_original_is_run_before_a_bug_is_called_fixed(tmp_path, capsys):
    repro = write_files(tmp_path)
    write_minified(repro, FIXED)
    assert gate(repro, capsys)[::2] == (0, {"minified": "passed", "original": "reproduced"})


def test_a_stale_minified_form_is_not_used_and_missing_blobs_are_red(tmp_path, capsys):
    write_minified(write_files(tmp_path))
    repro = write_files(tmp_path, FIXED)
    shutil.rmtree(tmp_path / "storages")
    status, text, verdicts, tag = gate(repro, capsys)
    assert (status, verdicts, tag) == (2, {}, "error")
    assert "storages/ is not committed" in text and "--" not in text.replace(str(tmp_path), "")


@settings(derandomize=True, database=None)
@given(st.text(st.characters(), min_size=1))
def test_any_message_gives_valid_xml(tmp_path_factory, message):
    path = tmp_path_factory.getbasetemp() / "any.xml"
    write_junit(path, message, 10, message)
    text = ElementTree.parse(path).find("testsuite/testcase/failure").text
    assert text == message or not message.isprintable()
