"""Checks calls of custom operators against their schemas and fake kernels, with `torch.library.opcheck`."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]

_UNDECLARED_WRITE = re.compile(r"Argument (\w+) is not defined as mutable but was mutated")
_MOST_CALLS = 8


class CallRecorder(TorchDispatchMode):
    """A mode that keeps a copy of the arguments of each wanted operator, for a few different shapes."""

    supports_higher_order_operators = True

    def __init__(self, wanted: Callable[[str], bool]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[Any, dict[str, Call]] = {}
        self._wanted = wanted

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.OpOverload) and self._wanted(f"torch.ops.{func}"):
            shapes = str(
                tree_map_only(torch.Tensor, lambda t: (t.shape, t.stride(), t.dtype), (args, kwargs))
            )
            known = self.calls.setdefault(func, {})
            if shapes not in known and len(known) < _MOST_CALLS:
                known[shapes] = tree_map_only(
                    torch.Tensor, lambda t: t.detach().clone(), (func, args, kwargs)
                )
        return func(*args, **kwargs)


def find_problem(call: Call) -> str | None:
    """Returns a sentence that says how the operator breaks its own declaration in this call, or None."""
    op, args, kwargs = call
    tests = ("test_schema", "test_faketensor")
    results: Any = torch.library.opcheck(op, args, kwargs, test_utils=tests, raise_exception=False)
    schema, fake = (results[test] if isinstance(results[test], Exception) else None for test in tests)
    name = op._schema.name
    if written := _UNDECLARED_WRITE.search(str(schema)):
        declared = tuple(
            arg.name for arg in op._schema.arguments if arg.alias_info and arg.alias_info.is_write
        )
        return f"{name} writes to `{written[1]}`, but declares mutates_args={declared}."
    # The schema's test also fails for dtypes that it cannot compare, which says nothing of the operator.
    if "alias" in str(schema).lower():
        return f"{name} returns an alias that its schema does not declare: {_reason(schema)}."
    if fake:
        return f"{name} has a fake kernel that does not match its real one: {_reason(fake)}."
    return None


def _reason(error: object) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
