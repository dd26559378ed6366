"""`collectives.py FILE`: two ranks whose compiled collectives are right. They meet through FILE."""

import sys

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives


def step(x):
    group = dist.group.WORLD
    gathered = collectives.all_gather_tensor(x.sin(), 0, group)
    return x.cos(), collectives.reduce_scatter_tensor(gathered * 2, "sum", 0, group) + 1


def in_place(x):
    total = x * 2
    dist.all_reduce(total[1:])
    return total


def main(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    x = torch.arange(4.0) + 10 * rank
    for function in (step, in_place):
        torch.testing.assert_close(torch.compile(function, backend="aot_eager")(x), function(x))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
