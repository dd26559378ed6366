import json
import shutil
from dataclasses import replace

import pytest

from support.in_process import replays_here  # noqa: F401
from targets.samples import ANOTHER_BUG, FIXED, KILLED, write_minified, write_sample
from torch_repro._cli.main import main
from torch_repro._store.manifest import Toolchain
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import installed_torch


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_listing_runs_nothing_and_goes_on_past_a_broken_repro(root, capsys):
    write_minified(write_sample(root / "a", f"open({str(root / 'ran')!r}, 'w')", owner="ml"))
    write_sample(root / "b", expect="pass")
    write_sample(root / "c")
    (root / "c/repro.yaml").write_text("expct: fail")
    assert main(["status"]) == 2
    lines = [line.split(maxsplit=7) for line in capsys.readouterr().out.splitlines()]
    assert lines[1] == ["a", "compile_error", "2", "16", "fresh", "2.13.0+cpu", "fail", "ml"]
    assert lines[2] == ["b", "compile_error", "2", "16", "no", "2.13.0+cpu", "pass"]
    assert lines[3][:3] == ["c", "c/repro.yaml:", "`expct`"]
    assert not (root / "ran").exists()


def test_markdown_keeps_a_cell_in_its_place(root, capsys):
    write_sample(root / "a", owner="<b>|\n@all")
    assert main(["status", "--markdown"]) == 0
    assert capsys.readouterr().out.splitlines()[2].endswith(r"| fail | \<b\>\| \@all |")


def test_an_upgrade_is_told_and_then_recorded(root, capsys):
    write_sample(root / "back", torch="1.0", expect="pass")
    write_sample(root / "changed", ANOTHER_BUG, torch="1.0")
    write_sample(root / "fixed", FIXED, torch="1.0")
    write_sample(root / "kept", torch="1.0")
    untouched = write_sample(root / "unjudged", KILLED, torch="1.0")
    assert main(["status", "--toolchain", "installed", "--update", "--json"]) == 125
    rows = json.loads(capsys.readouterr().out.splitlines()[-1])["repros"]
    assert [row["change"] for row in rows] == [row["path"] for row in rows]

    assert Repro.open(root / "unjudged") == untouched
    moved = [Repro.open(root / name).manifest for name in ("back", "changed", "fixed", "kept")]
    assert [manifest.expect for manifest in moved] == ["fail", "fail", "pass", "fail"]
    assert {manifest.toolchain.torch for manifest in moved} == {installed_torch()}
    assert f'torch = "{installed_torch()}"' in (root / "fixed/BUILD.bazel").read_text()
    assert main(["gate", "changed"]) == 0


def test_an_update_keeps_what_people_wrote(root):
    path = write_sample(root / "a").path / "repro.yaml"
    text = path.read_text().replace("expect: fail", "Expect: FAIL  # Since May.")
    path.write_text("\ufeff# Ours.\n" + text.replace("hardware:", "# Any.\nhardware:"), newline="\r\n")
    repro = Repro.open(path)
    wanted = replace(
        repro.manifest, expect="pass", toolchain=Toolchain("9.0", "3.12"), summary="", owner="ml"
    )
    assert update_manifest(repro, wanted).manifest == wanted
    assert all(part in path.read_text() for part in ("# Ours.\n", "expect: pass  # Since May.\n", "# Any.\n"))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--update"], "needs --toolchain"),
        (["nowhere"], "not a directory"),
        (["--toolchain=x"], "not in a Bazel"),
    ],
)
def test_bad_arguments_get_a_sentence(root, capsys, arguments, says):
    write_sample(root / "a")
    assert main(["status", *arguments]) == 2
    assert says in capsys.readouterr().err


def test_an_update_goes_on_past_a_repro_that_it_cannot_move(root, capsys, replays_here):  # noqa: F811
    stuck = write_sample(root / "a", torch="1.0")
    write_sample(root / "b", torch="1.0")
    (root / "a/BUILD.bazel").write_text("torch_repro(")
    assert main(["status", "--toolchain", "installed", "--update", "--json"]) == 2
    rows = json.loads(capsys.readouterr().out.splitlines()[-1])["repros"]
    assert [(row["updated"], "error" in row) for row in rows] == [(False, True), (True, False)]
    assert Repro.open(root / "a") == stuck


def test_an_upgrade_is_told_and_recorded_from_committed_files(root, capsys, replays_here):  # noqa: F811
    for name, backend in {"changed": ANOTHER_BUG, "fixed": FIXED}.items():
        write_minified(write_sample(root / name, torch="1.0"), backend)
        shutil.rmtree(root / name / "storages")
    assert main(["status", "--toolchain", "installed", "--update", "--json"]) == 2
    rows = json.loads(capsys.readouterr().out.splitlines()[-1])["repros"]
    assert [(row["change"], row["updated"]) for row in rows] == [("changed", False), ("fixed", True)]
    assert all("The original was not run" in row["detail"] for row in rows)
    assert (Repro.open(root / "fixed").manifest.expect, main(["gate", "fixed"])) == ("pass", 0)


def test_a_minified_form_that_disagrees_with_its_original_goes_stale_in_a_move(root, replays_here):  # noqa: F811
    write_minified(write_sample(root / "agrees", torch="1.0"))
    write_minified(write_sample(root / "disagrees", torch="1.0"), FIXED)
    assert main(["status", "--toolchain", "installed", "--update"]) == 0
    assert [bool(Repro.open(root / name).fresh_minified()) for name in ("agrees", "disagrees")] == [
        True,
        False,
    ]
