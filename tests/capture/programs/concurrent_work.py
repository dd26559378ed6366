"""Wrong results in a forked child, a thread and a spawned child."""

import multiprocessing
import threading

import torch

from support import custom_ops


def in_thread(x):
    return x.relu().sin()


def in_fork(x):
    return x.relu().cos()


def in_spawn(x):
    return x.relu().tan()


def work(function):
    torch.compile(function, backend=custom_ops.wrong)(torch.randn(4))


if __name__ == "__main__":
    # So that the forked child inherits a connection to capture, which it must not use.
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(4))
    # The fork comes first: in torch 2.11, Dynamo crashes in a child that was forked after another thread compiled.
    for start, function in [
        (multiprocessing.get_context("fork").Process, in_fork),
        (threading.Thread, in_thread),
        (multiprocessing.get_context("spawn").Process, in_spawn),
    ]:
        worker = start(target=work, args=(function,))
        worker.start()
        worker.join()
