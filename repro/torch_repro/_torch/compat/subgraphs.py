"""Handles the arguments that higher-order operators keep in metadata, and what the operators run in eager."""

import contextlib
import importlib
import pkgutil
from collections.abc import Sequence
from typing import Any

import torch

from torch_repro._torch.compat.spelling import CHECKPOINTS


def _meta_keys(op: str, args: Sequence[Any]) -> dict[str, str]:
    """Maps each keyword that a repro writes out to the key under which torch keeps it in the body's `meta`."""
    if op in CHECKPOINTS:
        return {"context_fn": "_checkpoint_context_fn"}
    if op == "dynamo_bypassing_wrapper" and isinstance(args[0], str):
        return {"wrapper_fn": args[0]}
    return {}


def noted_arguments(op: str, args: Sequence[Any], body: torch.fx.GraphModule) -> dict[str, Any]:
    return {keyword: body.meta[key] for keyword, key in _meta_keys(op, args).items() if key in body.meta}


def note_arguments(
    op: str, args: Sequence[Any], kwargs: dict[str, Any], body: torch.fx.GraphModule
) -> dict[str, Any]:
    """Moves keywords back into the body's `meta`, undoing `noted_arguments`. Returns those left for the call."""
    keys = _meta_keys(op, args)
    body.meta.update({key: kwargs[keyword] for keyword, key in keys.items() if keyword in kwargs})
    return {keyword: value for keyword, value in kwargs.items() if keyword not in keys}


def eager_target(op: str, target: Any) -> Any:
    """Returns the function that an eager reference run calls for an operator.

    Some operators are made only to be traced, so the reference calls their body directly. When a checkpoint's
    operator is called, it recomputes with other random numbers than its forward pass drew, and refuses a body that
    writes to a tensor. The operator of `nested_compile_region` cannot run a backward pass.
    """
    if op in CHECKPOINTS:
        return _call_body
    return _call_named_body if op == "invoke_subgraph" else target


def _call_body(body: torch.fx.GraphModule, *args: Any, **options: Any) -> Any:
    return body(*args)


def _call_named_body(body: torch.fx.GraphModule, identifier: str, *args: Any) -> Any:
    return body(*args)


def import_operator(name: str) -> None:
    """Imports the module that defines a higher-order operator. Dynamo imports some only when it meets them."""
    package = torch._higher_order_ops
    for found in pkgutil.iter_modules(package.__path__):
        if hasattr(torch.ops.higher_order, name):
            return
        with contextlib.suppress(ImportError):
            importlib.import_module(f"{package.__name__}.{found.name}")
