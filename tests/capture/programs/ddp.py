"""Under torchrun: a model that DDP cuts in two, and a graph with a collective."""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce

from support.cases import planted


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(600, 600), torch.nn.Linear(600, 600)

    def forward(self, x):
        return self.second(self.first(x).tanh()).relu()


def reduced(x):
    return all_reduce(x.relu(), "sum", dist.group.WORLD) * 2


dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(os.environ["RANK"]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(Model(), bucket_cap_mb=1)
torch.compile(model, options=planted("accuracy"))(torch.randn(2, 600)).sum().backward()
torch.compile(reduced, options=planted("accuracy"))(torch.randn(8))
dist.destroy_process_group()
