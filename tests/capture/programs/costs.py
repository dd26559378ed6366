"""Graphs that are right and cost too much, and one that does not."""

import torch

from support import costly


def sampler(x):
    x = (x.sin() * 0.5).tanh()
    x = x.erfinv()  # slow
    return x.relu().sum(1) + 1


def running_total(x):
    x = x.cos() + 1
    return x.cumsum(1)  # large


def entropy(x):
    return x.abs().digamma() - 1  # slow to compile


def healthy(x):
    return x.sigmoid() * 2


for function in (sampler, running_total, entropy, healthy):
    compiled = torch.compile(function, backend=costly.backend)
    for _ in range(10):
        compiled(torch.rand(4, 8))
