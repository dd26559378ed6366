"""A library of the user's, which a repro must import."""

import itertools
import os
import time

import torch

_calls = itertools.count(1)


def _pointwise(name):
    def register(function):
        op = torch.library.custom_op(f"tests::{name}", function, mutates_args=())
        op.register_fake(torch.empty_like)
        return op

    return register


@_pointwise("twice")
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@_pointwise("drifting")
def nondeterministic(x: torch.Tensor) -> torch.Tensor:
    return x + next(_calls)


def idle_pass(graph):
    pass


def _rewriting(change):
    """A backend that puts `change` in the place of each relu."""

    def backend(graph, examples):
        for node in graph.graph.find_nodes(op="call_method", target="relu"):
            node.op, node.target = "call_function", change
        graph.recompile()
        return graph.forward

    return backend


def _abort_on_large(x):
    return os.abort() if x.max() > 990 else x.relu()


def _raise_on_large(x):
    if x.max() > 990:
        raise OverflowError("a value is too large for this backend")
    return x.relu()


def _sleep(x):
    time.sleep(3600)


def _shift(x):
    return x + 1


def _shift_large(x):
    return x.relu() + (x > 990)


aborting, raising, hanging = map(_rewriting, (_abort_on_large, _raise_on_large, _sleep))
wrong, wrong_when_large = map(_rewriting, (_shift, _shift_large))


def flaky(graph, examples):
    if any(node.target == "relu" for node in graph.graph.nodes) and os.urandom(1)[0] < 128:
        raise LookupError("this backend fails half the time")
    return graph.forward
