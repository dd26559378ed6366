import subprocess
from dataclasses import replace

import pytest

from support.in_process import replays_here  # noqa: F401
from targets.samples import FIXED, write_files, write_minified
from torch_repro._cli.github import annotate
from torch_repro._cli.main import main
from torch_repro._store.manifest import Cause, Signature


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for name in ("a,b/train.py", "model/retrain.py", "one/net.py", "two/net.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("source", "place"),
    [("train.py:27", "file=a%2Cb/train.py,line=27,"), ("net.py:3", ""), ("gone.py:3", "")],
)
def test_a_line_is_named_only_if_one_file_fits_and_text_stays_text(tmp_path, capsys, source, place):
    repro = write_files(tmp_path / "x", signature=Signature("run", causes=(Cause(sources=(source,)),)))
    annotate(repro, "//a:b", "22% wrong\n::stop-commands::x")
    assert capsys.readouterr().out == f"::error {place}title=//a%3Ab::22%25 wrong%0A::stop-commands::x\n"


def test_an_error_gets_the_line_of_its_minified_form(tmp_path, capsys):
    repro = write_files(tmp_path / "x")
    minified = write_minified(repro)
    (minified.path / "repro.py").write_text(minified.source.replace("relu(sin)", "relu(sin)  # train.py:9"))
    annotate(repro, "title", "message")
    annotate(replace(repro, path=tmp_path / "elsewhere"), "title", "message")
    assert ["line=9" in line for line in capsys.readouterr().out.splitlines()] == [True, False]


def test_only_a_red_gate_on_github_is_annotated(tmp_path, capsys, monkeypatch, replays_here):  # noqa: F811
    def annotations(repro):
        main(["gate", str(repro.path)])
        return capsys.readouterr().out.count("::error ")

    green, red = write_files(tmp_path / "green"), write_files(tmp_path / "red", FIXED)
    assert [annotations(green), annotations(red)] == [0, 1]
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert annotations(red) == 0
