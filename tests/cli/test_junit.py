"""However a gate ends red, the green XML of an earlier run does not stay."""

import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from targets.samples import write_files
from torch_repro._build_entry import start
from torch_repro._cli.commands import gate
from torch_repro._cli.junit import write_junit
from torch_repro._cli.main import main
from torch_repro._commands.gate import Judgement
from torch_repro._errors import Exit


@pytest.fixture
def xml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "x")
    write_junit(tmp_path / "out.xml", "x", 0, "All is well.")
    return tmp_path / "out.xml"


def error_in(xml):
    return ElementTree.parse(xml).find("testsuite/testcase/error").text


def test_an_unreadable_manifest(xml):
    xml.with_name("x").joinpath("repro.yaml").write_text("onwer: me")
    assert main(["gate", "x", "--junit", "out.xml"]) == 2
    assert "`onwer`" in error_in(xml)


def test_a_mistake_in_the_arguments(xml):
    with pytest.raises(SystemExit, match="2"):
        main(["gate", "x", "--junit=out.xml", "--quickly"])
    assert "unrecognized arguments: --quickly" in error_in(xml)


def test_an_interrupt_and_a_bug_of_our_own(xml, monkeypatch):
    monkeypatch.setattr(gate, "gate", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert main(["gate", "x", "--junit", "out.xml"]) == 130
    assert error_in(xml) == "Interrupted."
    monkeypatch.setattr(gate, "gate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["gate", "x", "--junit", "out.xml"])
    assert "ZeroDivisionError" in error_in(xml)


def test_a_green_result_that_cannot_be_delivered(xml, monkeypatch):
    monkeypatch.setattr(gate, "gate", lambda *_: Judgement(Exit.OK, "Still there.", {}))
    assert main(["gate", "x", "--junit", "out.xml", "--json-file", "nowhere/out.json"]) == 2
    assert "nowhere/out.json" in error_in(xml)


def test_a_kill(xml):
    command = [sys.executable, "-m", "torch_repro", "gate", "x", "--junit", "out.xml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "Running the original form" in process.stderr.readline()
        process.kill()
    assert "did not finish" in error_in(xml)


@pytest.mark.parametrize(
    ("declared", "status", "says"),
    [
        (["--recorded-torch=1.0"], 2, "make them agree"),
        (["--recorded-torch=2.13.0+cpu", "--torch=1.0"], 125, "asks for torch 1.0"),
    ],
)
def test_a_check_of_the_build_targets(xml, monkeypatch, declared, status, says):
    monkeypatch.setenv("XML_OUTPUT_FILE", str(xml))
    monkeypatch.setattr(sys, "argv", ["runner", "--directory=x", "--recorded-device=cpu", *declared, "gate"])
    assert start.main() == status
    assert says in error_in(xml)
