"""A result stays fresh through edits that change nothing, and through no other."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from support.commands import TESTS
from targets.samples import write_files, write_minified
from torch_repro._store.code_digest import code_digest
from torch_repro._store.manifest_yaml import dump_manifest
from torch_repro._store.repro import Repro

VARIED = '''\
"""Wrong result under torch.compile. Run: python repro.py"""

import math
import torch
import ours.layers
from torch_repro import v1


def backend(module, examples):
    return next(module for node in module.graph.nodes if node.target == "relu")


def subgraph_0(x):
    power = (2) ** x  # model.py:9 in blocks.0
    return (power,)


def graph(x, indices):
    einsum = torch.einsum("ab,cb->ac", x, x)  # model.py:3 in blocks.0.attention
    clamp = torch.clamp(einsum, min=-1e-07, max=1e+30)  # model.py:4
    getitem = clamp[1:, None, ...]  # in blocks.0
    masked_fill = getitem.masked_fill(indices, float("-inf"))  # model.py:5
    x[0] = -1
    mul = masked_fill * math.pi  # a/rather/long/path/to/the/model.py:6 in blocks.0.attention.projection
    return (mul,)


def inputs(make):
    x = make.randn((4, 4), seed=0, stride=(1, 4), requires_grad=True, role="parameter")
    indices = make.literal([True, False], (2,), dtype=torch.bool)
    return [x, indices]


if __name__ == "__main__":
    v1.main(__file__)
'''


def ruff(*arguments):
    command = [sys.executable, "-m", "ruff", *arguments, "--isolated", "--quiet", "-"]
    return lambda text: subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


HARMLESS = {
    "a licence": lambda text: f"# Copyright 2026: Us\n# SPDX-License-Identifier: MIT\n\n{text}",
    "a licence as a string": lambda text: f'"""Copyright Us."""\n{text}',
    "comments": lambda text: text.replace("    return", "    # Ours.\n\n    return") + "\n\n# End.\n",
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "40 columns": ruff("format", "--line-length=40"),
    "88 columns": ruff("format", "--line-length=88"),
    "tabs and single quotes": ruff("format", "--config=format={quote-style='single',indent-style='tab'}"),
    "sorted imports": ruff("check", "--select=I", "--fix"),
}


@pytest.fixture(params=["the released sample", "format 1", "format 2"])
def path(request, tmp_path):
    if request.param == "the released sample":
        return shutil.copytree(TESTS / "fixtures/format_1", tmp_path / "x")
    repro = replace(write_files(tmp_path / "x", format=int(request.param[-1])), source=VARIED)
    (repro.path / "repro.py").write_text(VARIED)
    (repro.path / "repro.yaml").write_text(
        dump_manifest(replace(repro.manifest, verified_digest=repro.digest))
    )
    write_minified(repro)
    return repro.path


def after(edit, path):
    (path / "repro.py").write_bytes(edit((path / "repro.py").read_text()).encode())
    repro = Repro.open(path)
    return bool(repro.fresh_minified()), repro.is_as_verified


@pytest.mark.parametrize("edit", HARMLESS.values(), ids=HARMLESS)
def test_layout_leaves_a_result_fresh_and_a_repro_trusted(path, edit):
    assert after(edit, path) == (True, True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(" * ", " / "),
        lambda text: text.replace("import torch\n", "import torch\nimport other\n"),
        lambda text: text + "torch.set_num_threads(1)\n",
        lambda text: text.replace("def graph", "@torch.no_grad()\ndef graph"),
        lambda text: text.replace("def graph(", "def graph(("),
    ],
)
def test_a_real_edit_makes_it_stale(path, edit):
    assert after(edit, path) == (False, False)


def test_numbers_of_another_type_are_another_program():
    assert len({code_digest(f"x = {number}") for number in ("1", "1.0", "True", "'1'")}) == 4


def test_the_digest_is_the_same_in_every_release_and_on_every_python():
    code = "class A:\n    def f(self, x=None):\n        return f'{x!r:>{4}} é', lambda: ...\n"
    graph = VARIED[: VARIED.index("def backend")] + VARIED[VARIED.index("def subgraph_0") :]
    assert code_digest(graph + code)[:16] == "3217d6c5af0fd905"
