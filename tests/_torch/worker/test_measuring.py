"""What real Inductor's kernels cost is traced to the graph's nodes. Only bytes and names are looked at."""

import pytest

from support.cases import case_of
from support.in_process import replays_here  # noqa: F401
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.costs import Limit
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._torch.worker.observe import observe

PRODUCTS = """
    def graph(x, y):
        first = x @ y  # model.py:1 (forward)
        second = y @ x  # model.py:2 (forward)
        total = first + second  # model.py:3 (forward)
        return (total,)

    def inputs(make):
        return [make.randn((64, 64), requires_grad=True), make.randn((64, 64))]
"""
MATRIX = 64 * 64 * 4


@pytest.mark.usefixtures("replays_here")
def test_kernels_and_buffers_are_traced_to_their_nodes_forward_and_backward(tmp_path):
    case = case_of(PRODUCTS, backward=True, settings={"inductor.pattern_matcher": False})
    # No timing can be over or near this limit.
    limits = (Limit("slow", 1, 3600), Limit("memory", 100, 1))
    seen = observe(SerializedCase.of(case, Blobs((tmp_path,))), ReplayOptions(limits=limits))
    speed, memory = seen.measurements
    assert seen.outcome == "passed"
    assert {(part.nodes, part.backward) for part in speed.parts if part.baseline} >= {
        (("first",), False),
        (("second",), False),
        (("total",), False),
        (("first",), True),
    }
    assert memory.compiled == max(memory.compiled_levels) >= 2 * MATRIX
    assert memory.baseline >= 3 * MATRIX
    assert {part.compiled for part in memory.parts} == {MATRIX}
