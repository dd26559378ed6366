import torch

from torch_repro._torch.worker.effects import Effect
from torch_repro._torch.worker.spilled import Spilled


def test_each_effect_comes_back_as_it_was_and_only_large_ones_are_let_go():
    large = torch.randn(2048, 1024)
    values = [large.t(), torch.randn(3), large.to(torch.complex64).conj(), 7]
    effects = {Effect("output", "x", position): value for position, value in enumerate(values)}
    spilled = Spilled(effects)
    torch.testing.assert_close(dict(spilled), effects, rtol=0, atol=0)
    assert [spilled[key] is value for key, value in effects.items()] == [False, True, False, True]
