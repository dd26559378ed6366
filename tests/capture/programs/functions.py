"""Compiled functions that Dynamo itself gets wrong, and healthy ones that only look as if it did.

Most faults are behaviour that torch documents, so that they are there in every release.
"""

import functools
import os
import random
import socket
import subprocess
import sys
import time

import torch
from torch import nn

LEDGER_OF_ACME = []
CALENDAR = {"day": 1}


@functools.lru_cache
def acme_rate(currency):
    LEDGER_OF_ACME.append(currency)  # runs again though it is cached
    return 1.0731


class Pricer(nn.Module):
    def __init__(self, convert):
        super().__init__()
        self.layers, self.convert = nn.Sequential(nn.Linear(6, 6), nn.Tanh()), convert

    def forward(self, quotes):
        hidden = self.layers(quotes["bids"])
        return self.convert(hidden, quotes["currency"]).sum(-1)


def converted(amount, currency):
    fee = amount.abs().mean()
    return amount * acme_rate(currency) + acme_rate(currency) - fee


def printing(amount, currency):
    doubled = amount * 2
    print(currency)  # no graph can hold this
    return doubled


@torch.compiler.assume_constant_result
def today():
    return CALENDAR["day"]


def dated(x):
    return x * today()  # stale from the second call on


def quotes():
    return {"bids": torch.randn(5, 6), "currency": "acme-doubloons"}


def cached():
    torch.compile(Pricer(converted), backend="aot_eager")(quotes())


def untraceable():
    torch.compile(Pricer(printing), backend="aot_eager", fullgraph=True)(quotes())


def stale():
    compiled = torch.compile(dated, backend="eager")
    for day in range(1, 12):
        CALENDAR["day"] = 1 if day < 10 else 2
        compiled(torch.ones(2))


def guarded(x):
    try:
        return torch.linalg.cholesky(x)
    except RuntimeError:
        return x


def skipped_handler():
    torch.compile(guarded, backend="eager")(-torch.eye(2))


def suppressed():
    def reshaped(x):
        try:
            return x.reshape(3, -1)
        except RuntimeError:
            return x + 1

    torch._dynamo.config.suppress_errors = True
    torch.compile(reshaped, backend="eager")(torch.ones(4))


def healthy():
    steps = []

    @torch.compile(backend="eager")
    def random_and_stateful(x, notes):
        steps.append(len(notes))
        notes["rows"] = x.shape[0]
        torch._dynamo.graph_break()
        return nn.functional.dropout(x) * random.random()

    @torch.compile(backend="eager")
    def asks_whether_compiled(x, notes):
        notes["compiled"] = torch.compiler.is_compiling()
        return x + 1 if notes["compiled"] else x

    @torch.compile(backend="eager")
    def own_error(x, notes):
        raise KeyError("the program's own")

    model = nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters())

    @torch.compile(backend="aot_eager")
    def whole_step(x, notes):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    for function in (random_and_stateful, asks_whether_compiled, whole_step):
        for rows in (2, 3, 4):
            batch = torch.ones(rows, 4)
            torch._dynamo.maybe_mark_dynamic(batch, 0)
            print(function(batch, {}))
    try:
        own_error(torch.ones(1), {})
    except KeyError:
        print(model.weight.tolist(), steps, random.random())


def outside_effects():
    log = os.path.abspath(sys.argv[2])

    def appends(x):
        with open(log, "a") as file:
            file.write("appended\n")
        return x + 1

    def saves(x):
        torch.save(x, f"{log}.{time.time_ns()}.pt")
        return x + 1

    def starts_a_child(x):
        subprocess.run(["sh", "-c", 'echo child >> "$0"', log], check=True)
        return x + 1

    def connects(x, port):
        with socket.create_connection(("127.0.0.1", port)):
            return x + 1

    def reads_the_clock(x):
        # An integer is compared exactly. In a tensor, two times could be within the tolerance of each other.
        return x + 1, time.time_ns()

    for function in (appends, saves, starts_a_child, reads_the_clock):
        torch.compile(function, backend="eager")(torch.ones(1))
    torch.compile(connects, backend="eager")(torch.ones(1), int(sys.argv[3]))


globals()[sys.argv[1]]()
