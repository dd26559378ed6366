"""Passes that make tensors small. A size is changed wherever it occurs, so that the shapes still fit together."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.inputs import Randint, Stored, Symbol, Tensor, Wrapper, dense_strides
from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.shapes import (
    resized,
    size_arguments,
    with_size_arguments,
    with_sizes,
    without_dimension,
)
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose

# Dynamo takes 0 and 1 for constants.
_SMALLEST_SYMBOL = 2
_LARGE_ELEMENTS = 1 << 20
# Still wide enough for a kernel to be vectorized, and then to be parallel.
_LARGE_BOUNDS = (64, 1 << 16)


def shrink_large_tensors(view: GraphView) -> Proposals:
    """Caps every size if a tensor is large, as the time and memory of each later verdict depend on it."""
    case, tensors = view.case, view.case.tensors.values()
    if any(isinstance(tensor.data, Wrapper) for tensor in tensors):
        return
    if any(math.prod(case.shape_of(tensor)) > _LARGE_ELEMENTS for tensor in tensors):
        for bound in _LARGE_BOUNDS:
            yield propose(bound, _with_all_sizes(case, functools.partial(min, bound)))


def with_tiny_sizes(case: Case) -> Case:
    if any(isinstance(tensor.data, Wrapper) for tensor in case.tensors.values()):
        return case
    return _with_all_sizes(case, functools.partial(min, 2))


def shrink_sizes(view: GraphView) -> Proposals:
    case = view.case
    if any(isinstance(tensor.data, Wrapper) for tensor in case.tensors.values()):
        return
    yield propose("scalars", _with_tensors(case, _as_scalar))
    for bound in (1, 2):
        yield propose(("at most", bound), _with_all_sizes(case, functools.partial(min, bound)))
    sizes = _sizes(case)
    for size in sizes:
        for target in dict.fromkeys(target for target in (1, 2, (size + 1) // 2) if target < size):
            yield propose(
                ("equal", size, target), _with_all_sizes(case, functools.partial(_equal, size, target))
            )
            if any(other > size and other % size == 0 for other in sizes) and any(
                map(size_arguments, case.all_nodes)
            ):
                yield propose(
                    ("multiple", size, target),
                    _with_all_sizes(case, functools.partial(_multiple, size, target)),
                )
    # Two dimensions may have one size by chance.
    for name, tensor in case.tensors.items():
        for axis, dim in enumerate(tensor.shape, -len(tensor.shape)):
            if isinstance(dim, int) and dim > 1:
                yield propose(
                    ("axis", axis, dim), _with_tensors(case, functools.partial(_narrowed, axis, dim, 1))
                )
                if isinstance(tensor.data, Stored):
                    yield propose(
                        ("tail", name, axis, dim), _with_tensors(case, functools.partial(_tail, axis, dim))
                    )


def drop_dimensions(view: GraphView) -> Proposals:
    """Drops dimensions of size 1, counted from the end as broadcasting does."""
    case = view.case
    rank = max((len(tensor.shape) for tensor in case.tensors.values()), default=0)
    yield propose("leading", _with_tensors(case, _without_leading_ones))
    for axis in range(-rank, 0):
        shorter = _with_tensors(case, functools.partial(_squeezed, axis))
        nodes = tuple(
            with_size_arguments(node, functools.partial(_without_unit_size, axis))
            for node in case.graph.nodes
        )
        yield propose((rank, axis), replace(shorter, graph=replace(case.graph, nodes=nodes)))


def _sizes(case: Case) -> list[int]:
    sizes = {dim for tensor in case.tensors.values() for dim in tensor.shape if isinstance(dim, int)}
    sizes |= {symbol.value for symbol in case.symbols.values()}
    sizes |= {size for node in case.all_nodes for size in size_arguments(node)}
    return sorted((size for size in sizes if size > 1), reverse=True)


def _equal(old: int, new: int, size: int) -> int:
    return new if size == old else size


def _multiple(old: int, new: int, size: int) -> int:
    """Scales a multiple of `old` to the same multiple of `new`. A view may have merged the dimension with others."""
    return size // old * new if size % old == 0 else size


def _with_all_sizes(case: Case, change: Callable[[int], int]) -> Case:
    shrunk = {size: change(size) for size in _sizes(case) if change(size) < size}

    def tensor(item: Tensor) -> Tensor:
        if isinstance(data := item.data, Randint) and item.dtype != "bool" and data.low >= 0:
            # It may index a dimension that shrinks.
            high = min([data.high, *(new for old, new in shrunk.items() if old >= data.high)])
            item = replace(item, data=Randint(min(data.low, high - 1), high, data.seed))
        return resized(item, [shrunk.get(dim, dim) if isinstance(dim, int) else dim for dim in item.shape])

    def symbol(item: Symbol) -> Symbol:
        value = max(shrunk[item.value], item.low or _SMALLEST_SYMBOL) if item.value in shrunk else item.value
        return replace(item, value=value, hint=None if item.hint == value else item.hint)

    case = case.map_nodes(lambda node: with_sizes(node, lambda size: shrunk.get(size, size)))
    return _with_tensors(case, tensor).with_inputs(
        {name: symbol(item) for name, item in case.symbols.items()}
    )


def _with_tensors(case: Case, change: Callable[[Tensor], Tensor]) -> Case:
    return case.with_inputs({name: change(tensor) for name, tensor in case.tensors.items()})


def _as_scalar(tensor: Tensor) -> Tensor:
    while tensor.shape and isinstance(tensor.shape[0], int) and tensor.shape[0]:
        tensor = without_dimension(tensor, 0)
    return tensor


def _has(tensor: Tensor, axis: int, size: int) -> bool:
    return len(tensor.shape) >= -axis and tensor.shape[axis] == size


def _narrowed(axis: int, old: int, new: int, tensor: Tensor) -> Tensor:
    shape = list(tensor.shape)
    if _has(tensor, axis, old):
        shape[axis] = new
    return resized(tensor, shape)


def _tail(axis: int, size: int, tensor: Tensor) -> Tensor:
    """Keeps the second half along an axis, as the value that the bug needs may be there."""
    shorter = _narrowed(axis, size, size - size // 2, tensor)
    dims = [dim for dim in tensor.dims if isinstance(dim, int)]
    if shorter is tensor or not isinstance(tensor.data, Stored) or len(dims) != len(tensor.dims):
        return shorter
    step = int((tensor.stride or dense_strides(dims[: len(tensor.shape)]))[axis])
    return replace(shorter, offset=int(tensor.offset) + size // 2 * step)


def _squeezed(axis: int, tensor: Tensor) -> Tensor:
    return without_dimension(tensor, len(tensor.shape) + axis) if _has(tensor, axis, 1) else tensor


def _without_leading_ones(tensor: Tensor) -> Tensor:
    while len(tensor.shape) > 1 and tensor.shape[0] == 1:
        tensor = without_dimension(tensor, 0)
    return tensor


def _without_unit_size(axis: int, sizes: Any) -> Any:
    if isinstance(sizes, tuple | list) and len(sizes) >= -axis and sizes[axis] == 1:
        return type(sizes)(size for position, size in enumerate(sizes, -len(sizes)) if position != axis)
    return sizes
