"""`parallel_whole.py FILE`: a tensor parallel model as one graph, whose forward hands its mesh to its backward."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def main(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    model = torch.nn.Sequential(torch.nn.Linear(4, 6, bias=False), torch.nn.Linear(6, 4, bias=False))
    parallelize_module(model, init_device_mesh("cpu", (2,)), {"0": ColwiseParallel(), "1": RowwiseParallel()})
    torch.compile(lambda x: model(x))(torch.ones(3, 4)).sum().backward()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
