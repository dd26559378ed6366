"""`parallel.py FILE STRATEGY [BUG]`: two ranks train with ddp, fsdp or tensor parallelism. They meet through FILE."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

# If DDP's reducer is the last owner of a gloo group, freeing it can deadlock: it holds the GIL while it joins a thread
# that needs the GIL. A forked rank ends without freeing what is kept here.
KEPT = []


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 16), torch.nn.Linear(16, 8)

    def forward(self, x):
        return (x + self.down(self.up(x).tanh())).relu()


def main(rank):
    file, strategy, *bug = sys.argv[1:]
    dist.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    torch.manual_seed(0)
    mesh, model = init_device_mesh("cpu", (2,)), torch.nn.Sequential(Block(), Block())
    for block in model:
        if strategy == "tensor":
            parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        block.compile(options={"cpp.inject_relu_bug_TESTING_ONLY": bug[0]} if bug else {})
        if strategy == "fsdp":
            fully_shard(block, mesh=mesh)
    if strategy == "fsdp":
        fully_shard(model, mesh=mesh)
    if strategy == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
        KEPT.append(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    # The ranks of a tensor parallel job share their batches.
    torch.manual_seed(0 if strategy == "tensor" else rank)
    for _ in range(11):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8, requires_grad=True)).square().mean()
        loss.backward()
        optimizer.step()
    print(f"rank {rank} has finished with loss {loss.item()!r}", file=sys.stderr, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
