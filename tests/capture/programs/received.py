"""`received.py FILE`: two ranks, with a bug that only the sum of their values is large enough to show."""

import sys

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce

from support.custom_ops import wrong_when_large


def step(x):
    return all_reduce(x * 2, "sum", dist.group.WORLD).relu()


def main(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    torch.compile(step, backend=wrong_when_large, dynamic=True)(torch.full((3,), 200.0 + 100 * rank))
    print(f"rank {rank} has finished", file=sys.stderr, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
