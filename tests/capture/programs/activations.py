"""Prints how many saved activations are alive at each layer of a compiled backward pass."""

import torch
import torch._functorch.config
from torch.multiprocessing.reductions import StorageWeakRef

storages, alive = [], []


@torch.library.custom_op("activations::exp", mutates_args=())
def exp(x: torch.Tensor) -> torch.Tensor:
    storages.append(StorageWeakRef((result := x.exp()).untyped_storage()))
    return result


@torch.library.custom_op("activations::times", mutates_args=())
def times(gradient: torch.Tensor, saved: torch.Tensor) -> torch.Tensor:
    alive.append(sum(not storage.expired() for storage in storages))
    return gradient * saved


exp.register_fake(torch.empty_like)
times.register_fake(lambda gradient, saved: torch.empty_like(saved))
exp.register_autograd(
    lambda ctx, gradient: times(gradient, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
)

if __name__ == "__main__":
    # A hit in this cache would skip capture's hook on the ATen graphs.
    torch._functorch.config.enable_autograd_cache = False
    model = torch.compile(lambda x: exp(exp(exp(x))).sum())
    for _ in range(2):
        model(-torch.ones(8, requires_grad=True)).backward()
        print(alive)
        alive.clear()
