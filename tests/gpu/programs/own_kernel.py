"""`own_kernel.py DEVICE [wrong_result]`: a compiled function with a user's autotuned Triton kernels, and a relu."""

import sys

import torch
import triton
import triton.language as tl
from torch._inductor import config

CONFIGS = [triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 64}, num_warps=2)]


@triton.autotune(CONFIGS, key=["size"])
@triton.jit
def negate(values, out, size, BLOCK: tl.constexpr):
    offsets = BLOCK * tl.program_id(0) + tl.arange(0, BLOCK)
    tl.store(out + offsets, -tl.load(values + offsets, offsets < size), offsets < size)


@triton.jit
def add_to(values, out, size, BLOCK: tl.constexpr):
    offsets = BLOCK * tl.program_id(0) + tl.arange(0, BLOCK)
    inside = offsets < size
    tl.store(out + offsets, tl.load(out + offsets, inside) + tl.load(values + offsets, inside), inside)


tuned_add_to = triton.autotune(CONFIGS, key=["size"], restore_value=["out"])(add_to)


def function(x):
    def grid(meta):
        return (triton.cdiv(x.numel(), meta["BLOCK"]),)

    negated, total = torch.empty_like(x), torch.ones_like(x)
    negate[grid](x.exp(), negated, x.numel())
    tuned_add_to[grid](negated, total, x.numel())
    return total.relu() * 3  # relu


if __name__ == "__main__":
    device = sys.argv[1]
    config.cpu_backend, config.compile_threads = "triton", 1
    options = {"triton.inject_relu_bug_TESTING_ONLY": "accuracy"} if sys.argv[2:] else None
    torch.compile(function, options=options)(torch.linspace(-2, 2, 50, device=device))
