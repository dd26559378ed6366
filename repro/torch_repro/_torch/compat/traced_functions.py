"""Tells which of the user's functions Dynamo is tracing, and which it gives up on and leaves to eager."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch._dynamo import convert_frame, exc
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.higher_order_ops import CheckpointHigherOrderVariable

from torch_repro._torch.compat import backends, errors, hooks


class TracedFunction(NamedTuple):
    """A function's code, with the module whose method it is, or that it wraps."""

    code: CodeType | None
    module: torch.nn.Module | None


def being_traced() -> TracedFunction | None:
    """Returns the function that Dynamo is compiling on this thread. A backward graph is compiled outside any."""
    with contextlib.suppress(AttributeError):
        translator = InstructionTranslator.current_tx()
        return _of_frame(translator.f_code, translator.f_locals)
    return None


def _of_frame(code: CodeType, variables: dict[str, Any]) -> TracedFunction:
    # `fn` is what torch's wrapper calls, when one of torch's own modules is compiled.
    owners = [variables.get("self"), variables.get("fn") if code.co_name == "inner" else None]
    return TracedFunction(code, next((item for item in owners if isinstance(item, torch.nn.Module)), None))


def _of_variable(variable: Any) -> TracedFunction:
    """Returns what one of Dynamo's symbolic callables stands for: a module, a method, a function or a partial."""
    variable = variable.realize()
    if inner := vars(variable).get("func"):
        return _of_variable(inner)
    owner = vars(variable).get("obj", variable).realize()
    module = vars(owner).get("value")
    code = variable.get_code() if hasattr(variable, "get_code") else None
    return TracedFunction(code, module if isinstance(module, torch.nn.Module) else None)


@contextlib.contextmanager
def watching_fallbacks(left_to_eager: Callable[[TracedFunction, str, BaseException], None]) -> Iterator[None]:
    """Reports each function that Dynamo leaves to eager as a whole, with the reason in words and Dynamo's error.

    An ordinary graph break is not reported, since the code on both sides of it is compiled.
    """

    def compile_frame(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            with contextlib.suppress(Exception):
                frame_failed(inspect.signature(original).bind(*args, **kwargs).arguments, error)
            raise

    def frame_failed(given: dict[str, Any], error: Exception) -> None:
        is_soft = isinstance(error, exc.Unsupported | exc.UserError)
        is_internal = hooks.is_internal(backends.identify(given["compiler_fn"]))
        if (is_soft or torch._dynamo.config.suppress_errors) and not (given["one_graph"] or is_internal):
            reason = "Dynamo gave up on it" if is_soft else "`suppress_errors` hid an error"
            left_to_eager(_of_frame(given["code"], given["locals"]), reason, errors.chain(error)[-1])

    def trace_checkpoint(original: Any, operator: Any, translator: Any, args: Any, kwargs: Any) -> Any:
        try:
            return original(operator, translator, args, kwargs)
        except (exc.Unsupported, exc.UncapturedHigherOrderOpError) as error:
            # Eager's `checkpoint` turns Dynamo off for all that it calls.
            with contextlib.suppress(Exception):
                if not translator.one_graph:
                    left_to_eager(
                        _of_variable(args[0]), "a checkpoint with a graph break is not compiled", error
                    )
            raise

    with hooks.wrapping() as wrap:
        wrap(convert_frame, "_compile", compile_frame)
        wrap(CheckpointHigherOrderVariable, "_call_function", trace_checkpoint)
        yield
