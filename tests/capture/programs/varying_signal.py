"""A crash whose signal varies, as after a stray write. SIGNALS says what each run in turn does, and then repeats."""

import faulthandler
import os
import signal

import torch

_SIGNALS = {"A": signal.SIGABRT, "S": signal.SIGSEGV, "K": signal.SIGKILL}


def crashing(graph, examples):
    def run(*arguments):
        with open(os.environ["TALLY"], "a") as tally:
            earlier = tally.tell()
            tally.write(".")
        turns = os.environ["SIGNALS"]
        if number := _SIGNALS.get(turns[earlier % len(turns)]):
            faulthandler.disable()
            signal.raise_signal(number)
        return graph(*arguments)

    return run if any(node.target == "relu" for node in graph.graph.nodes) else graph.forward


if __name__ == "__main__":
    from capture.programs.varying_signal import crashing as importable

    torch.compile(lambda x: x.sin().relu().cos(), backend=importable)(torch.randn(8))
