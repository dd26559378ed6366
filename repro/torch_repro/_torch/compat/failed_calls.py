"""Finds the call of a torch function that a tracer was making on fake tensors when it raised."""

from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo import exc

from torch_repro._torch.compat import errors

_KEY = "torch_repro_failed_call"


@dataclass(frozen=True)
class FailedCall:
    """A call that raised during tracing, with the autocast and grad modes that it was made in.

    `target` is a function, or the name of a method. `autocast` has the dtype for each device.
    """

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: dict[str, torch.dtype]
    grad_enabled: bool

    @classmethod
    def now(cls, target: Any, args: Any, kwargs: Any) -> "FailedCall":
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        autocast = {device: torch.get_autocast_dtype(device) for device in devices}
        return cls(target, tuple(args), dict(kwargs or {}), autocast, torch.is_grad_enabled())


def noting_failure(run_node: Any, tracer: Any, node: Any, args: Any, kwargs: Any, *rest: Any) -> Any:
    """Wraps Dynamo's `run_node`, and records a call that raises on its node.

    It cannot be recorded later: by the time that the error arrives, Dynamo has left the program's autocast.
    """
    try:
        return run_node(tracer, node, args, kwargs, *rest)
    except Exception:
        if node.op in ("call_function", "call_method"):
            node.meta[_KEY] = FailedCall.now(node.target, args, kwargs)
        raise


def failed_call(error: BaseException) -> FailedCall | None:
    for frame in (frame for link in errors.causes(error) for frame in errors.frames(link)):
        variables = frame.f_locals
        if isinstance(node := variables.get("node"), torch.fx.Node) and _KEY in node.meta:
            call: FailedCall = node.meta[_KEY]
            return call
        # torch.export runs the program itself, under modes that see each call.
        if frame.f_code.co_name in ("__torch_function__", "__torch_dispatch__") and all(
            key in variables for key in ("func", "args", "kwargs")
        ):
            return FailedCall.now(variables["func"], variables["args"], variables["kwargs"])
    return None


def raised_by_program(error: BaseException) -> bool:
    """Says whether Dynamo followed the program into an exception that the program does not catch."""
    return any(isinstance(link, exc.ObservedException) for link in errors.causes(error))
