"""A backend whose graphs cost too much, on clocks that only count. Importing it replaces the process's clocks.

Reading a clock takes one tick. `erfinv` is slow to run, `digamma` is slow to compile, and `cumsum` needs memory.
`COSTS` in the environment may be `fixed`, which ends all that, or `noisy`, under which every other call is quick.
Under `busy`, two calls in three are held up, unless the graph has only one operation.
Under `crowded`, another thread waits for a processor for as long as `erfinv` runs.
"""

import functools
import itertools
import os
import time

import torch
from torch.utils import benchmark

from torch_repro._torch.compat import process
from torch_repro._torch.worker.costs import clocks


class Clock:
    def __init__(self, tick):
        self.now, self.tick = 0.0, tick

    def __call__(self):
        self.now += self.tick
        return self.now


wall, processor, waiting = Clock(0.001), Clock(1.0), Clock(0.0)
clocks.seconds_waited = lambda: (0.0, waiting.now)
time.perf_counter, time.process_time = wall, processor
os.times = lambda: os.times_result([0] * 5)
benchmark.Timer = functools.partial(benchmark.Timer, timer=wall)
# The unit of compile time is then one tick, whatever is compiled.
process.compile_sine = lambda device: None


def backend(module, examples):
    mode, calls = os.environ.get("COSTS"), itertools.count()
    ops = [] if mode == "fixed" else [node.target for node in module.graph.nodes]
    operations = sum(node.op.startswith("call") for node in module.graph.nodes)
    processor.now += 100 * ops.count("digamma")

    def run(*arguments):
        if mode != "noisy" or next(calls) % 2:
            wall.now += 0.01 * ops.count("erfinv")
        if mode == "crowded":
            waiting.now += 0.01 * ops.count("erfinv")
        if mode == "busy" and operations > 1 and next(calls) % 3:
            wall.now += 0.03
        if "cumsum" in ops:
            torch.empty(20_000_000, dtype=torch.uint8)
        return module(*arguments)

    return run
