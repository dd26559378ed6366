"""Names the functions and modules that Dynamo traces, as the user knows them."""

import contextlib
import inspect
import re
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch

from torch_repro._capture.summary import Uncompiled
from torch_repro._failures import messages
from torch_repro._torch.case.from_fx import source_line
from torch_repro._torch.compat import errors, traced_functions
from torch_repro._torch.compat.traced_functions import TracedFunction
from torch_repro._torch.errors.signature import is_users


def start_of(code: CodeType) -> tuple[str, str]:
    """Returns the user's name for a frame's function, and the source line where the frame starts.

    Dynamo makes what follows a graph break a function of its own, with the line in its name.
    """
    resumed = re.fullmatch(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_(\d+))+", code.co_name)
    name, line = resumed.groups() if resumed else (code.co_name, code.co_firstlineno)
    return name, source_line(code.co_filename, line)


def name_of(function: TracedFunction) -> tuple[str, str]:
    """Returns a name such as `Block.forward`, and the source line where it starts."""
    name, source = start_of(function.code) if function.code else ("an unknown function", "")
    if function.module is None:
        return name, source
    cls = type(function.module)
    if name in ("__call__", "_call_impl", "_wrapped_call_impl") or not hasattr(cls, name):
        # The frame is that of a wrapper, which is torch's or a decorator's.
        code = getattr(inspect.unwrap(cls.forward), "__code__", None)
        name, source = "forward", start_of(code)[1] if code else source
    return f"{cls.__name__}.{name}", source


def identity_of(compiled: Any) -> CodeType | type:
    """Returns the code of a function that was given to `torch.compile`, or the class of a module or other object."""
    inner = compiled.__func__ if isinstance(compiled, MethodType) else compiled
    while isinstance(inner, FunctionType) and "__wrapped__" in vars(inner):
        inner = vars(inner)["__wrapped__"]
    return inner.__code__ if isinstance(inner, FunctionType) else type(inner)


def name_of_compiled(compiled: Any) -> tuple[str, str]:
    if isinstance(identity := identity_of(compiled), CodeType):
        return name_of(TracedFunction(identity, None))
    if isinstance(compiled, torch.nn.Module):
        return name_of(TracedFunction(None, compiled))
    return identity.__name__, ""


def watching_uncompiled(report: Callable[[Uncompiled], None]) -> contextlib.AbstractContextManager[None]:
    def left_to_eager(function: TracedFunction, reason: str, error: BaseException) -> None:
        if function.module is None and not (function.code and is_users(function.code.co_filename)):
            return
        frames = [frame for frame in errors.traced_stack(error) if is_users(frame.filename)]
        where = f" at {source_line(frames[-1].filename, frames[-1].lineno)}" if frames else ""
        report(
            Uncompiled(*name_of(function), f"{reason}. The cause{where}: {messages.first_line(str(error))}")
        )

    return traced_functions.watching_fallbacks(left_to_eager)
