"""The parts of a script as torch writes it, for the `script` fixture to fill in."""

import math
import textwrap

HEAD = """\
import os
import torch
from torch import tensor, device
from math import inf
from torch._dynamo.testing import rand_strided
from torch.nn import *
{setup}
class Repro(torch.nn.Module):
    def __init__(self):
        super().__init__()
{held}
    def forward(self, {params}):
{body}
"""

MODERN = """
mod = Repro()
def load_args(reader):
{arguments}
if __name__ == '__main__':
    from torch._dynamo.repro.after_dynamo import run_repro
    run_repro(mod, load_args, accuracy=False, save_dir=None, {keywords})
"""
ONE_INPUT = "buf0 = reader.storage(None, 16)\nreader.tensor(buf0, (4,), is_leaf=True)"
FAILING = "relu_compile_error_TESTING_ONLY"


def indent(text, depth):
    return textwrap.indent(textwrap.dedent(text).strip(), " " * depth)


def declared(*tensors):
    """The body of `load_args`, for tensors that are each a shape and a dtype."""
    lines = []
    for number, (shape, dtype) in enumerate(tensors):
        lines.append(f"buf{number} = reader.storage(None, {math.prod(shape) * dtype.itemsize})")
        lines.append(f"reader.tensor(buf{number}, {shape}, dtype={dtype}, is_leaf=True)")
    return "\n".join(lines)


def after_aot(arguments=ONE_INPUT, keywords="tracing_mode='real'"):
    """The end of a script that holds an ATen graph."""
    return MODERN.format(arguments=indent(arguments, 4), keywords=keywords).replace(
        "after_dynamo", "after_aot"
    )
