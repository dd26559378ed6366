"""Reports each call of a function that `torch.compile` returned, and sees through Dynamo's wrappers."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch._dynamo import convert_frame, eval_frame, exc
from torch._dynamo.output_graph import OutputGraph

from torch_repro._logs import log
from torch_repro._torch.compat import backends, errors, hooks
from torch_repro._torch.compat.patch import patched


class CompiledCall(NamedTuple):
    """A call that is about to run. `function` is the function or module that the user compiled."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    fullgraph: bool
    dynamic: bool | None


# It is called when the call has ended, with the error that it raises if any.
Ended = Callable[[BaseException | None], None]


class _OutermostCall(threading.local):
    frame: types.FrameType | None = None
    ended: Ended | None = None
    handling: BaseException | None = None


def watching_compiled_calls(
    starting: Callable[[CompiledCall], Ended],
) -> contextlib.AbstractContextManager[None]:
    """Calls `starting` before each call of the user's that is not inside another.

    Dynamo's wrapper switches its frame evaluation before and after the call, while that is off. Watching those two
    moments adds no frame to the program's stack, and covers functions that were compiled earlier.
    """
    original, current = eval_frame._maybe_set_eval_frame, _OutermostCall()

    def switching(callback: Any) -> Any:
        frame = sys._getframe(1)
        # `capture` and `explain` may both be watching.
        while frame.f_code is switching.__code__ and frame.f_back:
            frame = frame.f_back
        if frame is current.frame:
            error = sys.exception()
            error = None if error is current.handling else error
            try:
                if current.ended:
                    _guarded(current.ended, error)
            finally:
                current.frame = current.ended = current.handling = None
        elif (
            current.frame is None
            and frame.f_code.co_name == "compile_wrapper"
            and (call := _call(frame, callback))
        ):
            current.frame, current.handling = frame, sys.exception()
            current.ended = _guarded(starting, call)
        return original(callback)

    eval_frame.skip_code(switching.__code__)
    return patched(eval_frame, "_maybe_set_eval_frame", switching)


@contextlib.contextmanager
def watching_suppressed_errors(suppressed: Callable[[BaseException], None]) -> Iterator[None]:
    """Reports each error of Dynamo's own that `suppress_errors` is about to hide. A graph break is no error."""

    def compile_frame(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            is_soft = isinstance(error, exc.Unsupported | exc.UserError)
            if torch._dynamo.config.suppress_errors and not is_soft and not errors.came_from_compiling(error):
                suppressed(error)
            raise

    with hooks.wrapping() as wrap:
        wrap(convert_frame, "_compile", compile_frame)
        yield


@contextlib.contextmanager
def noting_higher_order_operators() -> Iterator[list[Any]]:
    """Yields a list that gets each higher-order operator in a graph that Dynamo hands to its backend."""
    found: list[Any] = []

    def call_backend(original: Any, output: Any, module: Any, *args: Any) -> Any:
        targets = (node.target for node in module.graph.nodes)
        found.extend(target for target in targets if isinstance(target, torch._ops.HigherOrderOperator))
        return original(output, module, *args)

    with hooks.wrapping() as wrap:
        wrap(OutputGraph, "_call_user_compiler", call_backend)
        yield found


def _guarded(function: Callable[[Any], Any], argument: Any) -> Any:
    """An error of the watcher's must not reach the program."""
    try:
        return function(argument)
    except Exception as error:
        log.warning("torch-repro: A call of a compiled function was not saved: %r", error)
        return None


def _call(frame: types.FrameType, callback: Any) -> CompiledCall | None:
    if not isinstance(callback, convert_frame.CatchErrorsWrapper) or hooks.in_backward_pass():
        return None
    variables = frame.f_locals
    context, function = variables["self"], uncompiled(variables["fn"])
    if context.export or _is_torchs_own(function) or hooks.is_internal(backends.identify(callback)):
        return None
    return CompiledCall(function, variables["args"], variables["kwargs"], context.fullgraph, context._dynamic)


def _is_torchs_own(function: Any) -> bool:
    """torch compiles a function of its own to run a higher-order operator, or `flex_attention`, in eager."""
    if not isinstance(function, types.FunctionType):
        return isinstance(function, torch._ops.HigherOrderOperator)
    is_nested = "<locals>" in function.__code__.co_qualname and not hasattr(function, "__wrapped__")
    module = str(function.__globals__.get("__name__"))
    return module.startswith("torch._higher_order_ops") or (is_nested and module.startswith("torch."))


def uncompiled(value: Any) -> Any:
    """Returns the function or module inside what `torch.compile` returned, and anything else as it is."""
    while True:
        if type(value) is types.MethodType and value.__name__ in ("_wrapped_call_impl", "_call_impl"):
            value = value.__self__
        elif issubclass(type(value), eval_frame.OptimizedModule):
            value = value._orig_mod
        elif type(value) is not types.FunctionType:
            return value
        elif value.__code__.co_name == "compile_wrapper" and "_torchdynamo_orig_callable" in vars(value):
            value = value._torchdynamo_orig_callable  # type: ignore[attr-defined]
        elif value.__code__.co_qualname == "wrap_inline.<locals>.inner" and value.__closure__:
            value = value.__closure__[0].cell_contents
        else:
            return value


def is_disabled(value: Any) -> bool:
    """Whether this is the wrapper that `torch.compiler.disable` returns."""
    return isinstance(value, types.FunctionType) and value.__code__.co_qualname.startswith("DisableContext.")


def is_dynamos_attribute(name: object) -> bool:
    """Whether Dynamo or a decorator put this attribute on an object, so that it is no part of the program's state."""
    prefixes = (
        "_torchdynamo",
        "_isolate_recompiles",
        "_compiled_call_impl",
    )
    return str(name).startswith(prefixes) or name in (
        "__wrapped__",
        "get_compiler_config",
        "_is_torch_compile",
    )


def keys_that_dynamo_sets(mapping: Mapping[Any, Any]) -> tuple[str, ...]:
    """Dynamo makes an optimizer's parameter group `capturable` on purpose, if its parameters are on a GPU."""
    return ("capturable",) if "params" in mapping else ()


@functools.cache
def attributes_of_new_module() -> dict[str, Any]:
    return vars(torch.nn.Module())


def came_from_tracing(error: BaseException) -> bool:
    """Whether Dynamo or `torch.export` raised this, and not the code that they made."""
    files = (frame.f_code.co_filename for frame in errors.frames(error))
    in_tracer = any(file.endswith(("/_dynamo/convert_frame.py", "/export/_trace.py")) for file in files)
    return in_tracer or isinstance(error, exc.TorchDynamoException)


@contextlib.contextmanager
def claiming_to_compile() -> Iterator[None]:
    """Makes plain Python take the branches that code has for when it is compiled."""
    with contextlib.ExitStack() as stack:
        for module in (torch.compiler, torch._dynamo, torch._dynamo.external_utils, torch._utils):
            for name in ("is_compiling", "is_dynamo_compiling"):
                if hasattr(module, name):
                    stack.enter_context(patched(module, name, _true_outside_torch))
        yield


def _true_outside_torch() -> bool:
    # torch's own branches call into Dynamo, which is not running.
    return not str(sys._getframe(1).f_globals.get("__name__")).startswith("torch.")


def members_of(module: torch.nn.Module) -> dict[str, Any]:
    """Returns a module's own parameters, buffers and children. It calls none of the module's methods."""
    return {
        name: item
        for kind in ("_parameters", "_buffers", "_modules")
        for name, item in vars(module)[kind].items()
    }
