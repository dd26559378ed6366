"""Failures that are the user's own, results that a replay cannot match, and a failure that comes and goes."""

import contextlib
import os

import torch
from torch.utils.checkpoint import checkpoint

from support import miscompiling

SETTINGS = {"temperature": 1.0}


@torch.library.custom_op("script::tempered", mutates_args=())
def tempered(x: torch.Tensor) -> torch.Tensor:
    return x / SETTINGS["temperature"]


tempered.register_fake(torch.empty_like)


class Mismatched(torch.nn.Module):
    def forward(self, x):
        return torch.cat([x, x.t()])  # cannot be exported


def mismatched(x):
    return x @ x  # the shapes do not fit


def out_of_range(x, index):
    return x.sin()[index]  # inside a checkpoint


def checkpointed(x, index):
    return checkpoint(out_of_range, x, index, use_reentrant=False)


def two_in_three(graph, examples):
    with open(os.environ["TALLY"], "a") as tally:
        earlier = tally.tell()
        tally.write(".")
    if earlier % 3 < 2:
        raise LookupError("this backend fails two times in three")
    return graph.forward


def long_chain(x):
    for _ in range(50):
        x = x.tanh()
    return x


def main():
    x = torch.randn(2, 3)
    SETTINGS["temperature"] = 5.0
    torch.compile(lambda x: tempered(x) + 1, backend="aot_eager")(x)
    torch.compile(lambda x: miscompiling.transposed(x).relu(), backend=miscompiling.relu)(x)
    for failing in (
        lambda: torch.compile(mismatched)(x),
        lambda: torch.export.export(Mismatched(), (x,)),
        lambda: torch.compile(checkpointed, backend="aot_eager")(x, torch.tensor([9])),
        lambda: torch.compile(long_chain, backend=two_in_three)(x),
    ):
        with contextlib.suppress(Exception):
            failing()


if __name__ == "__main__":
    main()
