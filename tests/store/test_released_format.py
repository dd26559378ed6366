"""Repros as earlier releases stored them. Their files never change."""

import shutil

import pytest
import torch

import torch_repro
from support.commands import TESTS, python
from torch_repro._failures.costs import Limit
from torch_repro._replay.stored import case_of, limit_of, source_case_of
from torch_repro._store.repro import Repro

FORMAT_1 = TESTS / "fixtures/format_1"
FORMAT_2 = TESTS / "fixtures/format_2"
SOURCE, COST = TESTS / "fixtures/format_2_source", TESTS / "fixtures/format_2_cost"


def test_format_1_opens_whole():
    repro = Repro.open(FORMAT_1)
    assert repro.digest == repro.manifest.verified_digest
    assert repro.fresh_minified().manifest.minified.ops_after == 1
    loaded = torch_repro.load(FORMAT_1)
    assert (loaded.kind, loaded.stage) == ("accuracy", "dynamo")
    whole, rows, offset, tail, scale = loaded.inputs()
    assert (rows, whole.tolist(), scale.dtype) == (3, [[0, 1], [2, 3], [4, 5], [6, 7]], torch.bfloat16)
    assert (tail.storage_offset(), tail.data_ptr() - whole.data_ptr()) == (2, 8)
    (result,) = loaded.graph()(whole, rows, offset, tail, scale)
    assert result.tolist() == [[0, 0], [4, 8], [12, 16]]


def test_format_2_opens_whole():
    repro = Repro.open(FORMAT_2)
    assert repro.digest == repro.manifest.verified_digest
    assert repro.fresh_minified().manifest.minified.ops_after == 1
    (cause,) = repro.manifest.signature.causes
    assert (cause.ops, cause.functions, cause.modules) == (("relu",), ("model.py:forward",), ("gate",))
    loaded = torch_repro.load(FORMAT_2)
    scale, x = loaded.inputs()
    assert (type(scale), scale.tolist(), x.tolist()) == (torch.nn.Parameter, [1, 2], [[0, 1], [2, 3], [4, 5]])
    (result,) = loaded.graph()(scale, x)
    assert result.tolist() == [[0, 0], [0, 4], [2, 8]]


@pytest.mark.parametrize("stored", [FORMAT_1, pytest.param(FORMAT_2, marks=pytest.mark.slow)], ids=["1", "2"])
def test_each_format_runs_by_itself(tmp_path, stored):
    assert python(shutil.copytree(stored, tmp_path / "moved") / "repro.py").status == 10


def test_format_2_of_the_stage_source_opens_whole():
    repro = Repro.open(SOURCE)
    assert repro.digest == repro.manifest.verified_digest
    case, minified = map(source_case_of, (repro, repro.fresh_minified()))
    assert (len(case.blobs), len(case.compiled_calls), minified.line_count) == (5, 1, 12)


def test_format_2_of_a_cost_opens_whole():
    repro = Repro.open(COST)
    assert repro.digest == repro.manifest.verified_digest
    assert (repro.manifest.kind, limit_of(repro.manifest)) == ("slow", Limit("slow", 1.25, 0.0005))
    assert case_of(repro).op_count == 4
