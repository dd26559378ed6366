"""Finds indexed writes that give one element several values. torch leaves undefined which value is kept."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten

# The names that indexed writes have in a graph.
INDEXED_WRITES = ("setitem", "index_put", "_unsafe_index_put", "scatter", "index_copy", "put")


class CollisionPerturber(TorchDispatchMode):
    """A mode that changes each element to which an indexed write gave different values.

    Every result that depends on which value was kept then changes too. `collided` says whether there was such an
    element.
    """

    supports_higher_order_operators = True
    collided = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if (adding := _as_sum(func, args, kwargs)) and not result.is_complex():
            add, values = adding
            zeros, values = torch.zeros_like(result, dtype=torch.float64), values.double()
            count, total = add(zeros, torch.ones_like(values)), add(zeros, values)
            contested = (count > 1) & ~torch.isclose(total, count * result.double(), rtol=1e-9, atol=0)
            if contested.any():
                self.collided = True
                result.copy_(torch.where(contested, (result == 0).to(result.dtype), result))
        return result


def _as_sum(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, torch.Tensor] | None:
    """Returns a function that does the same indexed write by adding, and the values that are written.

    Returns None for any call but an indexed write that overwrites.
    """
    name = getattr(func, "overloadpacket", func).__name__.strip("_")
    accumulates = name.endswith("put") and (kwargs.get("accumulate") or args[3:4] == (True,))
    if accumulates or "out" in kwargs:
        return None
    if name in ("index_put", "unsafe_index_put"):
        return lambda zeros, values: _aten.index_put(zeros, args[1], values, True), args[2]
    if name == "put":
        return lambda zeros, values: zeros.put(args[1], values, True), args[2]
    if name == "index_copy":
        return lambda zeros, values: zeros.index_add(args[1], args[2], values), args[3]
    if func in (_aten.scatter.src, _aten.scatter_.src):
        return lambda zeros, values: zeros.scatter_add(args[1], args[2], values), args[3]
    return None
