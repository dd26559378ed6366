"""`minify` and `analyze` replace only what they wrote, and one bad repro stops no other."""

import json
import shutil
from pathlib import Path

import pytest

from support.commands import TESTS
from support.written import contents
from targets.samples import write_files
from torch_repro._build_entry import results
from torch_repro._cli.main import main
from torch_repro._store.repro import Repro

pytestmark = pytest.mark.usefixtures("answer")

THEIRS = {
    "notes.txt": b"mine",
    "deep/er/best.pt": b"weights",
    "storages/mine.bin": b"more",
    "others/mine/repro.yaml": b"not: ours",
    ".gitignore": b"*.pt\n",
}


@pytest.fixture(autouse=True)
def repro(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_files(tmp_path / "x")


def put(directory, files):
    for name, data in files.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_bytes(data)


def run(capsys, *arguments):
    status = main([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize("verb", ["minify", "analyze"])
@pytest.mark.parametrize("name", ["analysis.json", "repro.yaml", "report.md"])
@pytest.mark.parametrize("text", [b'{"loss": 0.3}', b"3"])
def test_a_directory_of_the_users_is_refused_whatever_its_files_are_called(tmp_path, verb, name, text):
    put("results", files := {name: text, "deep/best.pt": b"weights"})
    assert main([verb, "x", "--out", "results"]) == 2
    assert contents(tmp_path / "results") == files


@pytest.mark.parametrize(("verb", "folder"), [("minify", "minified"), ("analyze", "analysis")])
def test_the_users_files_in_a_result_stay(repro, verb, folder):
    out = repro.path / folder
    assert main([verb, "x"]) == 0
    ours = contents(out)
    put(out, THEIRS)
    (out / "empty").mkdir()
    (out / "link").symlink_to("nowhere")
    (out / "report.md").write_text("An earlier report.")
    assert main([verb, "x"]) == 0
    assert contents(out) == ours | THEIRS
    assert ((out / "empty").is_dir(), (out / "link").readlink()) == (True, Path("nowhere"))


def test_a_file_of_the_users_whose_name_is_needed_stops_the_replacement(repro, capsys):
    assert main(["minify", "x"]) == 0
    (repro.path / "minified/report.md").unlink()
    put(repro.path / "minified", {"report.md/draft.txt": b"mine"})
    before = contents(repro.path / "minified")
    status, data = run(capsys, "minify", "x")
    assert (status, "draft.txt is yours" in data["error"]) == (2, True)
    assert contents(repro.path / "minified") == before


def test_a_result_of_format_1_is_ours_and_its_successor_has_format_2(repro):
    shutil.copytree(TESTS / "fixtures/format_1/minified", "elsewhere")
    (repro.path / "minified").symlink_to("../elsewhere")
    path = repro.path / "repro.yaml"
    path.write_text(path.read_text().replace("format: 2", "format: 1"))
    assert main(["minify", "x"]) == 0
    assert Repro.open(repro.path).fresh_minified().manifest.format == 2
    assert (repro.path / "minified").is_symlink()


@pytest.mark.parametrize(("verb", "folder"), [("minify", "minified"), ("analyze", "analysis")])
def test_flags_that_change_the_repro_leave_the_default_result(repro, capsys, verb, folder):
    assert main([verb, "x"]) == 0
    before = contents(repro.path / folder)
    (status, data), (_, named) = (
        run(capsys, verb, "x", "--no-save-dir", *out) for out in ([], ["--out", repro.path / folder])
    )
    assert (status, Path(data["out"]).name[:-8], named["out"]) == (0, f"{folder}-", data["out"])
    assert contents(repro.path / folder) == before


@pytest.mark.parametrize(
    ("flags", "status"), [([], 0), (["--no-save-dir"], 2), (["--no-save-dir", "--scrub"], 2)]
)
def test_an_incomplete_result_never_replaces_a_complete_one(tmp_path, flags, status):
    assert main(["minify", "x", "--out", "out"]) == 0
    before = contents(tmp_path / "out")
    assert main(["minify", "x", "--out", "out", "--max-queries", "1", *flags]) == status
    assert contents(tmp_path / "out") == before


def test_what_bazel_built_is_installed_by_the_same_rules(repro, tmp_path):
    assert main(["minify", "x", "--out", "short", "--max-queries", "1"]) == 0
    assert main(["minify", "x", "--out", "whole"]) == 0
    out = repro.path / "minified"
    assert results.install(tmp_path / "short", repro, out)
    put(out, THEIRS)
    assert [results.install(tmp_path / name, repro, out) for name in ("whole", "short")] == [True, False]
    assert contents(out) == contents(tmp_path / "whole") | THEIRS


def test_unreadable_repros_and_results_stop_no_batch(repro, capsys):
    for name in ("a_manifest", "b_result", "c_source"):
        shutil.copytree("x", name)
    put(
        ".",
        {
            "a_manifest/repro.yaml": b"onwer: me",
            "b_result/minified/repro.yaml": b"[",
            "c_source/repro.py": b"(",
        },
    )
    status, data = run(capsys, "minify")
    assert (status, ["error" in entry for entry in data["repros"]]) == (2, [True, True, True, False])
    assert repro.fresh_minified().manifest.minified.complete
