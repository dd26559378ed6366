"""Flags and variables that several commands share, and small ones that no other test has a use for."""

import json

import pytest

from support.commands import capture
from targets.samples import write_files
from torch_repro._cli.main import main
from torch_repro._store import limits

GROWING = """\
import torch

def faulty(module, examples):
    return lambda *arguments: [output + 1 for output in module(*arguments)]

def sound(module, examples):
    return module

for backend, function in {faulty: lambda x: x.sin(), sound: lambda x: x.cos()}.items():
    step = torch.compile(function, backend=backend, dynamic=True)
    for size in range(2, 6):
        step(torch.ones(size))
"""


def test_json_file_holds_what_json_prints_and_a_refusal_too(tmp_path, capsys):
    write_files(tmp_path / "x")
    file = tmp_path / "out.json"
    assert main(["status", str(tmp_path), "--json", "--json-file", str(file)]) == 0
    assert file.read_text().splitlines() == capsys.readouterr().out.splitlines()[-1:]
    assert main(["run", str(tmp_path / "gone"), "--json-file", str(file)]) == 2
    assert "There is no repro" in json.loads(file.read_text())["error"]


def test_a_variable_raises_the_limits_as_the_flag_does(tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.setattr(limits, "SOURCE_BYTES", limits.Limit("bytes of source", 100))
    assert main(["status", str(tmp_path)]) == 2
    monkeypatch.setenv("TORCH_REPRO_LIMIT_SCALE", "100")
    assert main(["status", str(tmp_path)]) == 0


@pytest.mark.slow
def test_capture_checks_as_many_shapes_and_writes_the_build_file_that_it_is_told(tmp_path):
    (program := tmp_path / "growing.py").write_text(GROWING)
    done = capture(tmp_path / "out", program, flags=["--shapes", "2", "--build-system", "buck2"])
    (repro,) = done.repros
    assert [path.name for path in repro.path.glob("BU*")] == ["BUCK"]
    assert any("from call 3 on" in reason and "--shapes" in reason for reason in done.reasons), done.stderr
