"""Passes that replace saved tensors by generated ones, and make those small."""

import ast
import math
import re

from torch_repro._reduce.source.view import Proposals, SourceView
from torch_repro._source import syntax
from torch_repro._source.case import SavedTensor

_MAKERS = ("ones", "randn", "zeros", "rand", "full", "eye")
_MOST_WRITTEN = 32


def _generated(tensor: SavedTensor) -> list[str]:
    """Returns code for tensors of this shape, the plainest first."""
    rest = "".join(f", {key}={value}" for key, value in tensor.keywords.items() if key in ("dtype", "device"))
    sizes, count = ", ".join(map(str, tensor.shape)) or "()", math.prod(tensor.shape)
    if re.search("float|complex", tensor.dtype):
        spread = f"torch.linspace(-3, 3, {count}{rest}).reshape({sizes})"
        return [
            f"torch.ones({sizes}{rest})",
            f"torch.randn({sizes}{rest})",
            f"-torch.ones({sizes}{rest})",
            spread,
        ]
    counting = f"torch.arange({count}{rest}).reshape({sizes})"
    return [
        f"torch.ones({sizes}{rest})",
        f"torch.zeros({sizes}{rest})",
        counting,
        f"torch.randint(2, {tensor.shape}{rest})",
    ]


def generate_tensors(view: SourceView) -> Proposals:
    for choice in range(4):
        yield from view.in_chunks(
            {
                view.name_of(tensor.call, choice): {
                    tensor.call: syntax.expression(_generated(tensor)[choice])
                }
                for tensor in view.case.saved_tensors
            }
        )


def write_values(view: SourceView) -> Proposals:
    """Writes a small tensor's values into the code, where no generated ones will do."""
    for tensor in view.case.saved_tensors:
        if (
            math.prod(tensor.shape) <= _MOST_WRITTEN
            and (value := view.values.get(tensor.call))
            and value.elements
        ):
            rest = "".join(
                f", {key}={item}" for key, item in tensor.keywords.items() if key in ("dtype", "device")
            )
            code = f"torch.tensor({value.elements}{rest})"
            yield from view.proposal(view.name_of(tensor.call), {tensor.call: syntax.expression(code)})


def shrink_sizes(view: SourceView) -> Proposals:
    """Makes a size smaller wherever it stands, in tensors alone or in the code as well."""
    makers = [
        node
        for node in view.nodes
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _MAKERS
    ]
    numbers = [node for node in view.nodes if isinstance(node, ast.Constant) and type(node.value) is int]
    sizes = [node for node in numbers if view.parents[node] in makers]
    for maker in makers:
        if len(maker.args) > 1:
            yield from view.proposal(view.name_of(maker, "vector"), {item: [] for item in maker.args[:-1]})
    for size in sorted({int(node.value) for node in sizes}, reverse=True):  # type: ignore[arg-type]
        for smaller in dict.fromkeys(number for number in (1, 2, 3, size // 2) if number < size):
            for where, nodes in enumerate([sizes, numbers]):
                edits = {node: ast.Constant(smaller) for node in nodes if node.value == size}
                yield from view.proposal((size, smaller, where), edits)
