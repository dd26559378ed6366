"""`export` and `--scrub` let none of the user's values out, and list whatever else they hold."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from support.cases import case_of
from support.written import contents
from torch_repro._case.serialized import SerializedCase
from torch_repro._cli.main import main
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import Repro
from torch_repro._torch.compat import process
from torch_repro._torch.worker.observe import observe

pytestmark = pytest.mark.usefixtures("answer")

SALARIES = [84213.0, 91377.0, 77519.0, 120431.0]
PRIVATE = re.compile(rb"8421|9137|7751|1204[23]|37354")

# The backend's result is wrong whenever CONDITION holds of the first tensor that it is given.
SOURCE = """
def backend(module, examples):
    def run(*given):
        x = next((item for item in given if isinstance(item, torch.Tensor)), None)
        return [y + y.abs() + 1 if {condition} else y for y in module(*given)]
    return run

def graph(x):
    {body}
    return (y,)

def inputs(make):
    return [make.tensor(make.storage("{digest}", nbytes={nbytes}), ({count},), dtype={dtype})]
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blobs = Blobs((tmp_path / "blobs",))

    def write(condition, values=SALARIES, body="y = x.neg()  # payroll.py:3 in payroll", state=(), **fields):
        tensor = torch.tensor(values)
        data = bytes(tensor.view(torch.uint8).tolist())
        sizes = {"digest": blobs.put(data), "nbytes": len(data), "count": len(values), "dtype": tensor.dtype}
        text = SOURCE.format(condition=condition, body=body, **sizes)
        case = case_of(text, backend={"python": "backend"}, **dict(state))
        failure = observe(SerializedCase.of(case, blobs), ReplayOptions()).failure
        manifest = replace(manifest_for(case, failure, ReplayOptions(), process.toolchain(), None), **fields)
        return str(file_repro(tmp_path / "repros", case, manifest, blobs))

    write.blobs = blobs
    return write


def leaks(directory):
    # A digest has digits too.
    files = {name: re.sub(rb"[0-9a-f]{16,}", b"", data) for name, data in contents(Path(directory)).items()}
    return [name for name, data in files.items() if PRIVATE.search(data) or b"payroll" in data]


@pytest.mark.parametrize(
    ("condition", "values", "made_by"),
    [
        ("(x > 5e4).any()", SALARIES, "make.randint(100000, 1000000, "),
        ("(x < -5e4).any()", [-84213, -91377] * 20, "make.randint(-100000, -10000, "),
        ("((x > 0) & (x < 1e-7)).any()", [8.4213e-8], ", 1e-09)"),
        (
            "x.isinf().any() & (x.abs() < 1e6).any()",
            [float("inf"), 84213.0],
            'make.literal([float("inf"), -1.25]',
        ),
    ],
)
def test_an_export_fails_with_synthetic_values(write, condition, values, made_by):
    repro = write(condition, values)
    assert [main(["minify", repro]), main(["export", repro, "--out", "shared"])] == [0, 0]
    assert made_by in Repro.open(Path("shared")).source
    assert (leaks("shared"), main(["run", "shared"])) == ([], 10)


@pytest.mark.parametrize("command", [["export"], ["minify", "--scrub"]])
def test_a_bug_that_needs_the_very_values_is_refused(write, capsys, command):
    assert main([*command, write("(x == 84213).any()"), "--out", "sharing/shared"]) == 2
    assert "no synthetic values fail too" in capsys.readouterr().err
    assert (Path("sharing/shared").exists(), leaks("sharing")) == (False, [])


def test_a_number_that_was_read_from_a_tensor_stays_out_of_the_graph(write):
    body = "total = x.sum().item(); y = torch.ones(2) * total"
    # The bug is in the product, so a cut feeds it the sum.
    repro = write(
        "' * ' in module.code", body=body, state={"settings": {"dynamo.capture_scalar_outputs": True}}
    )
    assert main(["minify", repro]) == 0
    assert "373540.0" in Path(repro, "minified/repro.py").read_text()
    assert main(["export", repro, "--out", "shared"]) == 0
    assert leaks("shared") == []


def test_the_saved_random_state_never_leaves(write, capsys):
    torch.manual_seed(4321)
    state = {"random_state": {"cpu": write.blobs.put(bytes(torch.get_rng_state().tolist()))}}
    assert main(["export", write("torch.initial_seed() == 4321", state=state), "--out", "shared"]) == 2
    assert "the saved data of the random state" in capsys.readouterr().err


def test_a_scrub_that_is_cut_short_goes_on_to_the_same_bytes_and_leaks_through_no_journal(write):
    repro = write("(x > 5e4).any()")
    assert main(["minify", repro, "--scrub", "--out", "whole"]) == 0
    for _ in range(Repro.open(Path("whole")).manifest.minified.queries // 5 + 1):
        main(["minify", repro, "--scrub", "--out", "sharing/out", "--max-queries", "5"])
        assert not any(
            PRIVATE.search(re.sub(rb"[0-9a-f]{16,}", b"", data))
            for data in contents(Path("sharing")).values()
        )
    assert contents(Path("sharing")) == {
        f"out/{name}": data for name, data in contents(Path("whole")).items()
    }


@pytest.mark.parametrize("command", [["export"], ["minify", "--scrub"]])
def test_what_stays_is_listed_and_the_rest_is_gone(write, capsys, command):
    body = 'y = torch.div(x, 12.5, rounding_mode="floor")  # payroll.py:3 in payroll'
    notes = dict.fromkeys(("owner", "upstream_issue", "workaround"), "payroll") | {"notes": ("payroll",)}
    repro = write("'floor' in module.code", body=body, check_str="ledger", **notes)
    assert main([*command, repro, "--out", "shared", "--json"]) == 0
    *text, line = capsys.readouterr().out.splitlines()
    kept = json.loads(line)["kept"]
    assert kept.pop("code")[0].startswith("def backend(module, examples):\n")
    assert kept == {
        "backend": ["backend"],
        "strings": ['"floor"'],
        "numbers": ["12.5"],
        "check_str": ["ledger"],
    }
    assert "  numbers in the graph: 12.5" in text
    assert leaks("shared") == []
