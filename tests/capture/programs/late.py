"""A job whose bugs do not show in a graph's first call, and parts of which never get compiled."""

import torch
from torch.utils.checkpoint import checkpoint

from support import custom_ops

side_effects = []


class Block(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((3,), weight))

    def forward(self, x):
        return (x * self.weight).relu()


class Logging(torch.nn.Module):
    def forward(self, x):
        side_effects.append(1)
        return x.sin()


def grows(x):
    return (x + 900).relu()


def checkpointed(x, layer):
    return checkpoint(layer, x.cos(), use_reentrant=False)


def breaks_in_a_loop(x):
    for _ in range(2):
        x = x + 1
        torch._dynamo.graph_break()
    return x


for block in (Block(0.0), Block(0.0), Block(1000.0)):
    block.compile(backend=custom_ops.wrong_when_large)
    block(torch.ones(3))
step = torch.compile(grows, backend=custom_ops.wrong_when_large)
for number in range(1, 121):
    step(torch.full((3,), float(number)))
torch.compile(checkpointed, backend="eager")(torch.ones(2, requires_grad=True), Logging())
torch.compile(breaks_in_a_loop, backend="eager")(torch.ones(2))
