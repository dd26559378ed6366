"""Large replays keep their tensors in files, and give the results that they would give in memory."""

import pytest
import torch

from support.cases import case_of
from torch_repro._case.edit import Namer
from torch_repro._case.graph import Function
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import save_values
from torch_repro._torch.worker import accuracy, paging
from torch_repro._torch.worker.effects import Effect, run_eager
from torch_repro._torch.worker.reference_runs import ReferenceRuns
from torch_repro._torch.worker.spilled import Spilled

TRAINING = """
def graph(x, w, total):
    hidden = torch.matmul(x, w)
    active = hidden.tanh()
    turned = active.t()
    result = torch.matmul(turned, x)
    added = total.add_(1)
    return (result,)
def inputs(make):
    return [make.randn((256, 256), seed=1), make.randn((256, 256), seed=2, requires_grad=True), make.randn((256, 256))]
"""


def test_each_effect_comes_back_as_it_was_and_only_large_ones_are_let_go():
    large = torch.randn(4096, 1024)
    values = [large.t(), torch.randn(3), large.to(torch.complex64).conj(), 7]
    effects = {Effect("output", "x", position): value for position, value in enumerate(values)}
    spilled = Spilled(effects)
    torch.testing.assert_close(dict(spilled), effects, rtol=0, atol=0)
    assert [spilled[key] is value for key, value in effects.items()] == [False, True, False, True]
    first = next(iter(effects))
    assert Spilled(effects, spilled)[first] is spilled[first]


def test_paged_runs_give_the_results_of_runs_in_memory(tmp_path, monkeypatch):
    loaded = Loaded(case_of(TRAINING, backward=True), Blobs((tmp_path,)))
    plain = ReferenceRuns(loaded)
    eager, exact = dict(plain.eager), dict(plain.exact)
    monkeypatch.setattr(paging, "LARGE_CASE_BYTES", 1)
    paged = ReferenceRuns(loaded)
    torch.testing.assert_close(dict(paged.eager), eager, rtol=0, atol=0)
    torch.testing.assert_close(dict(paged.exact), exact, rtol=0, atol=0)
    (gradient,) = (key for key in eager if key.what == "gradient")
    assert exact[gradient].dtype == torch.float64
    assert paging.is_worth_paging(exact[gradient]) and not paging.is_worth_paging(paged.exact[gradient])
    assert 0 < (paged.perturbed_runs[0][gradient] - eager[gradient]).norm() < 1e-3 * eager[gradient].norm()


def test_a_paged_run_still_refuses_a_saved_input_that_was_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "LARGE_CASE_BYTES", 1)
    case = case_of(TRAINING.replace("total.add_", "x.add_"), backward=True)
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_eager(Loaded(case, Blobs((tmp_path,))))


def test_a_write_to_a_mapped_blob_stays_in_its_run(tmp_path):
    blobs, case = Blobs((tmp_path,)), case_of(TRAINING)
    inputs = save_values({"x": torch.ones(1 << 20)}, blobs, Namer(["x"]), ObjectNames())
    loaded = Loaded(type(case)(Function("graph", ("x",), (), ()), inputs), blobs)
    first = loaded.inputs()["x"].add_(1)
    assert not first.untyped_storage().resizable()
    assert (first.unique().tolist(), loaded.inputs()["x"].unique().tolist()) == ([2], [1])


def test_a_result_within_rounding_of_eager_needs_no_float64_run():
    eager, asked = torch.linspace(1, 2, 1000), []
    assert accuracy.compare(eager * (1 + 1e-6), eager, lambda: asked.append("close")) is None
    assert accuracy.compare(eager * 1.01, eager, lambda: asked.append("far"))
    assert asked == ["far"]
