"""Watches an eager run, to see which inputs end up as indices, and which values each operator accepts."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from torch_repro._torch.compat import tensors

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_CASTS = ("_to_copy", "convert_element_type", "clone", "copy")
_ALONG_A_DIMENSION = (
    "gather",
    "index_add",
    "index_copy",
    "index_fill",
    "index_reduce",
    "index_select",
    "scatter",
    "scatter_add",
    "scatter_reduce",
)
_ONE_FOR_EACH_DIMENSION = (
    "index",
    "index_put",
    "index_put_impl",
    "unsafe_index",
    "unsafe_index_put",
    "unsafe_masked_index",
    "unsafe_masked_index_put_accumulate",
)


@dataclass(frozen=True)
class Requirement:
    """The values that an operator accepts in one tensor: from `low` up to, but not including, `high`.

    `high` is None if there is no upper bound.
    `repeats` says that the operator wrote to one element twice, which leaves its result undefined.
    `example` holds valid values, for an operator that requires more than a range.
    """

    index: torch.Tensor
    high: int | None
    low: int = 0
    repeats: bool = False
    example: torch.Tensor | None = None


@dataclass(frozen=True)
class IndexUse:
    """One use as an index of values that come from `inputs`.

    `below` and `above` say by how much the values fell outside the valid range.
    """

    operator: str
    inputs: frozenset[str]
    requirement: Requirement
    below: int
    above: int
    differs_from_example: bool

    @property
    def is_valid(self) -> bool:
        return not (self.below or self.above or self.requirement.repeats or self.differs_from_example)


class IndexWatcher(TorchDispatchMode):
    """A mode that records in `uses` each use of the given inputs as indices.

    Invalid indices are replaced before the operator sees them, as some operators would crash the process.
    """

    supports_higher_order_operators = True

    def __init__(self, inputs: dict[str, torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses: list[IndexUse] = []
        # Keyed by storage, so that views and in-place updates keep their origin.
        self._origins = {StorageWeakRef(t.untyped_storage()): frozenset([name]) for name, t in inputs.items()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            self._look_into_subgraphs(args)
            return func(*args, **kwargs)
        name = func._opname.strip("_")
        named = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        asked = list(_requirements(name, named)) if func.namespace in ("aten", "prims") else []
        corrected = {id(item.index): self._check(name, item) for item in asked if self._origin(item.index)}
        operands = [t for t in tensors.tensors_in((args, kwargs)) if id(t) not in corrected]
        args, kwargs = _pytree.tree_map(lambda leaf: corrected.get(id(leaf), leaf), (args, kwargs))
        result = func(*args, **kwargs)
        self._propagate_origins(operands, result, is_cast=func._opname in _CASTS)
        return result

    def _origin(self, tensor: torch.Tensor) -> frozenset[str]:
        if not tensors.has_memory(tensor):
            return frozenset()
        return self._origins.get(StorageWeakRef(tensor.untyped_storage()), frozenset())

    def _propagate_origins(self, operands: list[torch.Tensor], result: Any, *, is_cast: bool) -> None:
        """Records that the result comes from the same inputs as the operands.

        Arithmetic on floats says nothing about a range, so this holds only for casts and integer results.
        """
        origins = [self._origin(tensor) for tensor in operands if is_cast or tensor.dtype in _INTEGERS]
        if inherited := frozenset[str]().union(*origins):
            for tensor in tensors.tensors_in(result):
                if tensors.has_memory(tensor) and (is_cast or tensor.dtype in _INTEGERS):
                    self._origins[StorageWeakRef(tensor.untyped_storage())] = inherited

    def _check(self, operator: str, asked: Requirement) -> torch.Tensor:
        index = asked.index
        if not index.numel():
            return index
        below = max(asked.low - int(index.min()), 0)
        above = 0 if asked.high is None else max(int(index.max()) - asked.high + 1, 0)
        differs = asked.example is not None and not torch.equal(asked.example, index)
        self.uses.append(IndexUse(operator, self._origin(index), asked, below, above, differs))
        if asked.example is not None:
            return asked.example
        return torch.full_like(index, max(asked.low, 0)) if below or above else index

    def _look_into_subgraphs(self, args: Any) -> None:
        """Runs each body of a higher-order operator on its operands, since the operator hides them from a mode."""
        leaves = _pytree.tree_leaves(args)
        for body in (leaf for leaf in leaves if isinstance(leaf, torch.fx.GraphModule)):
            count = len(body.graph.find_nodes(op="placeholder"))
            with contextlib.suppress(Exception), self:
                body(*leaves[len(leaves) - count :])


def _requirements(name: str, given: dict[str, Any]) -> Iterator[Requirement]:
    """Yields what an operator requires of its arguments, which `given` has by name.

    `name` has no underscores at its ends, so that it covers the in-place and private variants.
    """
    this: Any = given.get("self")
    if name in _ALONG_A_DIMENSION and isinstance(index := given.get("index"), torch.Tensor):
        overwrites = name == "index_copy" or (name == "scatter" and "src" in given and "reduce" not in given)
        repeats = overwrites and _has_repeats(index, given["dim"] if name == "scatter" else 0)
        yield Requirement(index, this.size(given["dim"]) if this.dim() else 1, repeats=repeats)
    elif name in _ONE_FOR_EACH_DIMENSION:
        accumulates = given.get("accumulate") or name.endswith("accumulate")
        overwrites = "values" in given and given["values"].numel() > 1 and not accumulates
        yield from _advanced_indices(this, given["indices"], overwrites=overwrites)
    elif name in ("take", "put"):
        overwrites = name == "put" and not given.get("accumulate")
        repeats = overwrites and _has_repeats(given["index"].flatten(), 0)
        yield Requirement(given["index"], this.numel(), repeats=repeats)
    elif name in ("embedding", "embedding_bag", "embedding_bag_forward_only", "embedding_renorm"):
        yield Requirement(given["indices"], given.get("weight", this).size(0))
    elif name in ("embedding_backward", "embedding_dense_backward"):
        yield Requirement(given["indices"], given["num_weights"])
    elif name.startswith(("nll_loss", "multi_margin_loss")):
        classes = this.size(min(1, this.dim() - 1))
        yield Requirement(given["target"], classes, low=min(given.get("ignore_index", 0), 0))
    elif name in ("div", "floor_divide", "fmod", "remainder"):
        if isinstance(other := given.get("other"), torch.Tensor) and other.dtype in _INTEGERS:
            yield Requirement(other, None, low=1)
    elif name in ("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward"):
        # Inductor takes for granted that each index lies in its own window, and eager does not.
        forward = getattr(torch.ops.aten, name.removesuffix("_backward"))
        window = [given[key] for key in ("kernel_size", "stride", "padding", "dilation", "ceil_mode")]
        yield Requirement(given["indices"], None, example=forward(this, *window)[1])
    elif name == "low_memory_max_pool_offsets_to_indices":
        yield Requirement(this, None, example=_window_offsets(given))


def _advanced_indices(indexed: torch.Tensor, indices: Any, *, overwrites: bool) -> Iterator[Requirement]:
    found, dimension = [], 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            found.append((index, indexed.size(dimension)))
        dimension += index.dim() if is_mask else 1
    flat_index = torch.zeros((), dtype=torch.int64)
    if overwrites:
        for index, size in found:
            flat_index = flat_index * size + index % max(size, 1)
    repeats = _has_repeats(flat_index.flatten(), 0)
    return (Requirement(index, size, low=-size, repeats=repeats) for index, size in found)


def _has_repeats(index: torch.Tensor, dimension: int) -> bool:
    return index.numel() > 1 and bool((index.sort(dimension).values.diff(dim=dimension) == 0).any())


def _window_offsets(given: dict[str, Any]) -> torch.Tensor:
    """Returns, for each pooling window, the offset of its first element that is not padding."""
    offsets, kernel = given["self"], given["kernel_size"]
    steps = [-(-pad // spacing) for pad, spacing in zip(given["padding"], given["dilation"], strict=True)]
    return torch.full_like(offsets, sum(step * math.prod(kernel[n + 1 :]) for n, step in enumerate(steps)))
