"""Gives the operators of a script from an older torch the names and arguments that this torch has."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from torch_repro._case.case import picked_from
from torch_repro._case.graph import Function, Node, Ref, Var
from torch_repro._case.parse_graph import Refused
from torch_repro._torch.compat import ops, scripts

_PREFIX = "torch.ops."
# An offset into a pooling window is an int8.
_LARGEST_WINDOW = 128


def with_current_operators(function: Function, lines: list[str], failed_imports: list[str]) -> Function:
    """Replaces each operator that this torch no longer has by its current equivalent.

    Raises Refused, with the script's line, for an operator that has none.
    """
    nodes = []
    for node in function.nodes:
        current = node
        if node.target.startswith(_PREFIX) and not scripts.has_operator(node.target):
            current = _current_equivalent(node, function)
            if not scripts.has_operator(current.target):
                line = next((n for n, text in enumerate(lines, 1) if f"{node.target}(" in text), 1)
                raise Refused(line, _why_missing(node.target, failed_imports))
        nodes.append(current)
    return replace(function, nodes=tuple(nodes))


def _current_equivalent(node: Node, function: Function) -> Node:
    for pattern, rewrite in _RENAMED.items():
        if re.fullmatch(rf"{pattern}(\.default)?", node.target.removeprefix(_PREFIX)):
            return rewrite(node, function)
    return node


def _why_missing(path: str, failed_imports: list[str]) -> str:
    if not (name := ops.qualified_name(path)):
        return (
            f"this torch has no operator `{path.removeprefix(_PREFIX)}`: "
            "import the script under the version of torch that wrote it"
        )
    if failed_imports:
        return (
            f"the operator `{name}` is not registered, and the script's `{failed_imports[-1]}` fails here: "
            "install the library that registers it, and import it at the top of the script"
        )
    return (
        f"the operator `{name}` is not registered: "
        "import the library that registers it at the top of the script"
    )


def _call(node: Node, operator: str, *args: object, **kwargs: object) -> Node:
    return replace(node, target=f"{_PREFIX}{operator}.default", args=args, kwargs=kwargs)


def _offsets_to_indices(node: Node, function: Function) -> Node:
    # The old operator took only the widths of the window and of the input.
    offsets, kernel_width, input_width, stride, padding, *dilation = node.args
    producer = next((picked_from(other) for other in function.nodes if Var(other.name) == offsets), None)
    kernels = [other.args[1] for other in function.nodes if other.name == producer and "pool" in other.op]
    kernels += [
        other.args[2]
        for other in function.nodes
        if other.op == "max_pool2d_with_indices_backward" and node.name in other.operands
    ]
    # The window's height only bounds the offsets, and the input's height takes no part in a flat index.
    height = kernels[0][0] if kernels else math.ceil(_LARGEST_WINDOW / kernel_width)
    sizes = ([height, kernel_width], [input_width, input_width], stride, padding, *(dilation or [[1, 1]]))
    return _call(node, "prims._low_memory_max_pool_offsets_to_indices", offsets, *sizes)


def _upsample_backward(node: Node, function: Function) -> Node:
    # The `vec` overloads took either the output's size or a list of scales.
    gradient, output_size, input_size, *align_corners, scales = node.args
    if output_size is None:
        if not all(isinstance(size, int) for size in input_size[2:]):
            return node
        output_size = [int(size * scale) for size, scale in zip(input_size[2:], scales, strict=True)]
    return _call(node, f"aten.{node.op}", gradient, output_size, input_size, *align_corners, *(scales or ()))


_RENAMED: dict[str, Callable[[Node, Function], Node]] = {
    r"prims\._low_memory_max_pool2d_with_offsets": lambda node, _: _call(
        node, "prims._low_memory_max_pool_with_offsets", *node.args, **node.kwargs
    ),
    r"prims\._low_memory_max_pool2d_offsets_to_indices": _offsets_to_indices,
    r"prims\.inductor_masked_scatter_with_index": lambda node, _: _call(
        node, "aten.masked_scatter", node.args[0], node.args[1], node.args[3]
    ),
    # Inductor's first random numbers, whose seed and offset have no counterpart.
    r"prims\.philox_rand_like": lambda node, _: _call(node, "aten.rand_like", node.args[0]),
    r"prims\.philox_seed_like": lambda node, _: _call(
        node, "aten.new_zeros", node.args[0], [], dtype=Ref("torch.int32")
    ),
    r"aten\._?upsample_\w+_backward\.vec": _upsample_backward,
    # Symbolic sizes once had overloads of their own.
    r"aten\.\w+\.SymInt": lambda node, _: replace(node, target=node.target.removesuffix(".SymInt")),
}
