"""What higher-order operators keep outside their arguments, and what they stand for in eager."""

import contextlib
import importlib
import pkgutil
from collections.abc import Sequence
from typing import Any

import torch

from torch_repro._torch.compat.spelling import CHECKPOINTS


def _notes(op: str, args: Sequence[Any]) -> dict[str, str]:
    """For each keyword that a repro writes out, the key under which torch reads it off the operator's body."""
    if op in CHECKPOINTS:
        return {"context_fn": "_checkpoint_context_fn"}
    if op == "dynamo_bypassing_wrapper" and isinstance(args[0], str):
        return {"wrapper_fn": args[0]}
    return {}


def noted_arguments(op: str, args: Sequence[Any], body: torch.fx.GraphModule) -> dict[str, Any]:
    return {keyword: body.meta[key] for keyword, key in _notes(op, args).items() if key in body.meta}


def note_arguments(
    op: str, args: Sequence[Any], kwargs: dict[str, Any], body: torch.fx.GraphModule
) -> dict[str, Any]:
    """Undoes `noted_arguments`, and gives the keywords that are left for the call."""
    notes = _notes(op, args)
    body.meta.update({key: kwargs[keyword] for keyword, key in notes.items() if keyword in kwargs})
    return {keyword: value for keyword, value in kwargs.items() if keyword not in notes}


def eager_form(op: str, target: Any) -> Any:
    """Some operators are made to be traced, and are not what eager runs. Their body alone is the reference.

    Called, a checkpoint's operator recomputes with other random numbers than its forward pass drew, and refuses
    a body that writes to a tensor. That of `nested_compile_region` cannot run a backward pass.
    """
    return _call_body if op in CHECKPOINTS else _call_named_body if op == "invoke_subgraph" else target


def _call_body(body: torch.fx.GraphModule, *args: Any, **options: Any) -> Any:
    return body(*args)


def _call_named_body(body: torch.fx.GraphModule, identifier: str, *args: Any) -> Any:
    return body(*args)


def import_operator(name: str) -> None:
    """Dynamo imports some higher-order operators only when it first meets them."""
    package = torch._higher_order_ops
    for found in pkgutil.iter_modules(package.__path__):
        if hasattr(torch.ops.higher_order, name):
            return
        with contextlib.suppress(ImportError):
            importlib.import_module(f"{package.__name__}.{found.name}")
