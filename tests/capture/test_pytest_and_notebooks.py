"""Capture where people work: under pytest, and in IPython, which runs a notebook's cells."""

import json

import pytest

from support.commands import python
from torch_repro._store.repro import Repro, find_repros

TESTS = """
import torch
from support.custom_ops import wrong

def rectified(x):
    return x.relu()

def test_before():
    torch.compile(lambda x: x.sin(), backend=wrong)(torch.randn(4))

def test_wrong():
    kept.append(torch.compile(rectified, backend=wrong)(torch.randn(4, requires_grad=True)))

def test_same_bug():
    torch.compile(rectified, backend=wrong)(torch.randn(2, 2))

def test_after():
    pass

kept = []
"""


@pytest.mark.parametrize(
    "workers", [[], pytest.param(["-p", "xdist.plugin", "-n", "1"], marks=pytest.mark.slow)]
)
def test_the_tests_that_made_a_failing_call_fail(tmp_path, workers):
    (tmp_path / "test_model.py").write_text(TESTS)
    options = ["-p", "torch_repro._cli.pytest_plugin", "--torch-repro=out", *workers]
    done = python("-m", "pytest", *options, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert (done.status, failed) == (1, ["test_model.py::test_wrong", "test_model.py::test_same_bug"]), (
        done.stdout
    )
    (path,) = find_repros(tmp_path / "out")
    assert done.stdout.count(f"\nRepro: out/{path.name}") >= 2
    assert "test_model.py::test_wrong" in Repro.open(path).manifest.notes[0]


BACKEND = """
def backend(graph, examples):
    for node in graph.graph.find_nodes(op="call_method", target="relu"):
        node.target = {!r}
    graph.recompile()
    return graph.forward
"""
CELLS = [
    "import json, torch, torch_repro",
    BACKEND.format("an earlier draft"),
    "this cell has a typo",
    BACKEND.format("neg"),
    "def model(x):\n    y = x.sin()\n    return y.relu().cos() + y.relu()",
    "with torch_repro.capture() as summary:\n    torch.compile(model, backend=backend)(torch.arange(4.0))",
    "repro = torch_repro.load(summary.repros[0])\nsmall, report = repro.minify(), repro.analyze()",
    "shown = get_ipython().display_formatter.format(report)[0]\n"
    "print(json.dumps({'repros': [str(repro.path), str(small.path)], 'shown': shown}))",
]


def test_code_from_cells_is_saved_minified_and_analyzed(tmp_path):
    program = "from IPython import InteractiveShell\nimport json, sys\nfor cell in json.loads(sys.argv[1]):\n"
    program += "    InteractiveShell.instance().run_cell(cell, store_history=True)"
    done = python("-c", program, json.dumps(CELLS), cwd=tmp_path, IPYTHONDIR=tmp_path / "ipython")
    captured, minified = done.repros
    assert "'neg'" in captured.source and "an earlier draft" not in captured.source
    assert minified.manifest.minified.ops_after == 1
    assert "Where: `relu` at <ipython-input-5-" in done.data["shown"]["text/plain"]
    assert done.data["shown"]["text/html"].startswith('<iframe srcdoc="&lt;!')
