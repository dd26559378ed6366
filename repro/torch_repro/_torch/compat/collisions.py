"""Where an indexed write has several values for one element, torch leaves open which of them wins."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten

# What a graph calls such writes.
INDEXED_WRITES = ("setitem", "index_put", "_unsafe_index_put", "scatter", "index_copy", "put")


class OtherWinners(TorchDispatchMode):
    """Changes each element that was given different values, and so all that depends on which of them won."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.collided = False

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
    """The same write as a function that adds values to a tensor, and the values. None for any other call."""
    name = getattr(func, "overloadpacket", func).__name__.strip("_")
    accumulates = kwargs.get("accumulate") or args[3:4] == (True,) if name.endswith("put") else False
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
