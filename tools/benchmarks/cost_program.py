"""The program that cost.py measures."""

import contextlib
import json
import time
from unittest import mock

import torch
from torch import nn

_STEP_SECONDS = 0.05
_PAIRS = 300


def main() -> None:
    """Steps with and without capture's hooks take turns in one process, so that the machine's drift cancels."""
    from torch._dynamo.output_graph import OutputGraph
    from torch._inductor import compile_fx
    from torch._inductor.output_code import CompiledFxGraph

    hooks = [
        (OutputGraph, "_call_user_compiler"),
        (compile_fx, "_compile_fx_inner"),
        (CompiledFxGraph, "__call__"),
        (torch.autograd, "_engine_run_backward"),
    ]

    def unhooked() -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for owner, name in hooks:
            stack.enter_context(mock.patch.object(owner, name, getattr(owner, name).__wrapped__))
        return stack

    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.GELU()) for _ in range(12)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(function: nn.Module, batch: torch.Tensor) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        function(batch).square().mean().backward()
        optimizer.step()
        return time.perf_counter() - start

    # The first steps can be many times slower, while the threads still share a core.
    trial = min(step(model, torch.randn(512, 256)) for _ in range(100))
    batch = torch.randn(int(512 * _STEP_SECONDS / trial), 256)
    plain, watched = torch.compile(lambda x: model(x)), torch.compile(lambda x: model(x))
    times: dict[str, list[float]] = {"plain": [], "watched": []}
    for _ in range(_PAIRS + 2):
        with unhooked():
            times["plain"].append(step(plain, batch))
        times["watched"].append(step(watched, batch))
    print(json.dumps({name: seconds[2:] for name, seconds in times.items()}))


if __name__ == "__main__":
    main()
