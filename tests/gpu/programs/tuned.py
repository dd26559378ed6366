"""`tuned.py DEVICE`: a kernel that is wrong with small blocks only, which the autotuner happens to choose here."""

import sys

import torch
from torch._inductor import config
from torch._inductor.runtime.triton_heuristics import CachingAutotuner


def wrong_with_small_blocks(module, examples):
    """Inductor, with a relu that negates its operand in a kernel whose block has fewer than 256 elements."""
    from unittest import mock

    from torch._inductor.codegen.triton import TritonOverrides

    def relu(x):
        return f"tl.where(XBLOCK < 256, -{x}, tl.maximum({x}, 0.0))"

    with mock.patch.object(TritonOverrides, "relu", staticmethod(relu)):
        return torch._inductor.compile(module, examples, {"fx_graph_cache": False})


def smallest_block_wins(kernel, *arguments, **keywords):
    return {launcher: launcher.config.kwargs["XBLOCK"] for launcher in kernel.launchers}


if __name__ == "__main__":
    config.cpu_backend, config.compile_threads, config.autotune_local_cache = "triton", 1, False
    CachingAutotuner.benchmark_all_configs = smallest_block_wins
    torch.compile(lambda x: x.relu(), backend=wrong_with_small_blocks)(torch.randn(2048, device=sys.argv[1]))
