"""A candidate that draws random numbers without its seed could fail by chance, so it does not count."""

import pytest

from torch_repro._failures.failure import Failure
from torch_repro._reduce.source.oracle import WorkerOracle
from torch_repro._source.case import parse_source_case
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature, State
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

BUG = Failure("compile_error", Signature("compile", "Unsupported"))
CASE = """
import random
import numpy as np
import torch

def breaks():
    torch._dynamo.graph_break()

def calls(compile):
    {seed}
    {draw}
    yield compile(breaks)()
"""
GENERATORS = {
    "torch": ("torch.manual_seed(0)", "torch.randn(1)"),
    "random": ("random.seed(0)", "random.random()"),
    "numpy": ("np.random.seed(0)", "np.random.rand()"),
}


def case_of(seed="pass", draw="pass"):
    return parse_source_case(CASE.format(seed=seed, draw=draw), State(backend="eager", fullgraph=True))


@pytest.fixture(scope="module")
def observe(tmp_path_factory):
    blobs = Blobs((tmp_path_factory.mktemp("blobs"),))
    with Workers(Launch(), "fork", 1, "traced") as workers:
        yield (
            lambda original, case: (
                WorkerOracle(workers, blobs, BUG, "", {}, original.seeded).ask(case).answer()
            )
        )


@pytest.mark.parametrize("library", GENERATORS)
def test_a_seed_can_go_only_with_the_last_draw(observe, library):
    seed, draw = GENERATORS[library]
    original = case_of(seed, draw)
    assert original.seeded == (library,)
    assert [observe(original, case).outcome for case in (original, case_of())] == ["failed", "failed"]
    seen = observe(original, case_of(draw=draw))
    assert (seen.outcome, seen.detail) == (
        "invalid",
        f"It draws from the generator of `{library}` without seeding it.",
    )


def test_an_original_that_never_had_a_seed_still_fails(observe):
    original = case_of(draw="torch.randn(1)")
    assert observe(original, original).outcome == "failed"


def test_a_seeded_case_may_draw_more_when_it_is_compiled(observe):
    original = case_of("torch.manual_seed(0)", "torch.rand(1 + torch.compiler.is_compiling())")
    assert observe(original, original).outcome == "failed"
