"""Finds the arguments of a node that are sizes, and gives a tensor a smaller shape."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch_repro._case.graph import GETITEM, SETITEM, Node, leaves, map_leaves
from torch_repro._case.inputs import Dim, Literal, Stored, Tensor, ViewOf, dense_strides

# For each operation, the arguments that hold sizes.
_ALL, _FIRST, _SECOND, _REST = slice(None), slice(1), slice(1, 2), slice(1, None)
_SIZE_POSITIONS = {
    name: positions
    for positions, names in [
        (_ALL, "arange empty eye ones rand randn randperm zeros"),
        (_FIRST, "full iota empty_permuted empty_strided"),
        (
            _SECOND,
            "as_strided broadcast_to layer_norm native_layer_norm new_full rms_norm split split_with_sizes",
        ),
        (_SECOND, "adaptive_avg_pool2d _adaptive_avg_pool2d one_hot select_backward slice_backward topk"),
        (_REST, "_unsafe_view expand new_empty new_ones new_zeros reshape view"),
        (slice(2, 3), "unflatten linspace randint"),
        (slice(2, 4), "narrow slice"),
        (slice(3, 5), "slice_scatter"),
    ]
    for name in names.split()
}
_SIZE_KEYWORDS = ("size", "shape", "normalized_shape", "output_size")


def with_size_arguments(node: Node, change: Callable[[Any], Any]) -> Node:
    """Applies `change` to each of the node's arguments that holds sizes: a number, or a sequence of them."""
    if node.target in (GETITEM, SETITEM):
        index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        bounds = [
            slice(change(i.start), change(i.stop), i.step) if isinstance(i, slice) else i for i in index
        ]
        changed = tuple(bounds) if isinstance(node.args[1], tuple) else bounds[0]
        return replace(node, args=(node.args[0], changed, *node.args[2:]))
    args, positions = list(node.args), _SIZE_POSITIONS.get(node.op, slice(0))
    args[positions] = map(change, args[positions])
    kwargs = {key: change(value) if key in _SIZE_KEYWORDS else value for key, value in node.kwargs.items()}
    return replace(node, args=tuple(args), kwargs=kwargs)


def with_sizes(node: Node, change: Callable[[int], int]) -> Node:
    def each(argument: Any) -> Any:
        return map_leaves(argument, lambda leaf: change(leaf) if _is_size(leaf) else leaf)

    return with_size_arguments(node, each)


def size_arguments(node: Node) -> list[int]:
    found: list[Any] = []
    with_size_arguments(node, found.append)
    return list(filter(_is_size, leaves(found)))


def _is_size(leaf: Any) -> bool:
    # An open slice ends at the largest int64.
    return type(leaf) is int and 1 < leaf < 1 << 62


def resized(tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Slices the tensor down to `shape`, from index 0 of each dimension.

    Generated data keeps the order of its dimensions in memory, and a dense layout stays dense.
    """
    if tuple(shape) == tensor.shape:
        return tensor
    data, stride = tensor.data, tensor.stride
    if isinstance(data, Literal):
        data = Literal(_corner(data.values, shape))
    old, new = _numbers(tensor.shape), _numbers(shape)
    if isinstance(data, Stored | ViewOf):
        stride = stride or (dense_strides(old) if old else None)
    elif stride and new and (steps := _numbers(stride)):
        order = sorted(range(len(steps)), key=lambda dimension: -steps[dimension])
        if all(
            size == 1 or step in (0, dense)
            for size, step, dense in zip(old, steps, dense_strides(old, order), strict=True)
        ):
            stride = tuple(
                dense if step else 0 for step, dense in zip(steps, dense_strides(new, order), strict=True)
            )
    return _normalized(replace(tensor, data=data, shape=tuple(shape), stride=stride))


def without_dimension(tensor: Tensor, dimension: int) -> Tensor:
    """Returns the tensor's first slice along a dimension, like `select(dimension, 0)`."""
    tensor = resized(tensor, (*tensor.shape[:dimension], 1, *tensor.shape[dimension + 1 :]))
    data = (
        Literal(_squeezed(tensor.data.values, dimension)) if isinstance(tensor.data, Literal) else tensor.data
    )
    shape, stride = (
        dims and (*dims[:dimension], *dims[dimension + 1 :]) for dims in (tensor.shape, tensor.stride)
    )
    return _normalized(replace(tensor, data=data, shape=shape or (), stride=stride))


def _normalized(tensor: Tensor) -> Tensor:
    shape = _numbers(tensor.shape)
    contiguous = not tensor.stride or (shape and tensor.stride == dense_strides(shape))
    return replace(tensor, stride=None) if contiguous else tensor


def _numbers(dims: Sequence[Dim]) -> list[int]:
    """Returns the sizes as ints, or an empty list if any is symbolic."""
    numbers = [dim for dim in dims if isinstance(dim, int)]
    return numbers if len(numbers) == len(dims) else []


def _corner(values: Any, shape: Sequence[Dim]) -> Any:
    if not shape or not isinstance(values, list):
        return values
    return [
        _corner(item, shape[1:]) for item in (values[: shape[0]] if isinstance(shape[0], int) else values)
    ]


def _squeezed(values: Any, dimension: int) -> Any:
    if not values or not isinstance(values, list):
        return values
    return [_squeezed(item, dimension - 1) for item in values] if dimension else values[0]
