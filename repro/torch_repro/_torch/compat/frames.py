"""Reports the frames that Dynamo compiles, and the program's calls of compiled functions."""

import contextlib
import inspect
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo import convert_frame, eval_frame, exc, symbolic_convert
from torch._dynamo.output_graph import OutputGraph
from torch._inductor.graph import GraphLowering

from torch_repro._torch.compat import backends, errors, hooks
from torch_repro._torch.compat.compile_phases import (
    BACKEND,
    BUILDING,
    INDUCTOR,
    TRACING,
    CompileWork,
    PhaseClock,
)
from torch_repro._torch.compat.patch import patched

Stack = list[traceback.FrameSummary]


@dataclass
class Frame:
    """One attempt by Dynamo to compile a function, or the rest of one after a graph break.

    graph: a description of what the backend was given, if there was anything to compile.
    breaks: the message of each graph break, with the frames that were being traced.
    failed_guards: why no earlier compilation could be reused. None if this is the first.
    is_left_to_eager: Dynamo gave up on the whole frame.
    recompile_limit: the limit that kept it from being compiled again, if one did.
    work: what compiling it took.
    """

    id: str
    code: Any
    graph: Any = None
    guards: list[str] = field(default_factory=list)
    breaks: list[tuple[str, Stack]] = field(default_factory=list)
    failed_guards: list[str] | None = None
    is_left_to_eager: bool = False
    recompile_limit: int | None = None
    work: CompileWork = field(default_factory=CompileWork)


class _CurrentFrame(threading.local):
    frame: Frame | None = None


@contextlib.contextmanager
def watching_frames(
    describe: Callable[[Any], Any],
    finished: Callable[[Frame], None],
    backward: Callable[[str, CompileWork], None],
    watched: Callable[[Any], Any],
) -> Iterator[None]:
    """Calls `finished` with each frame that Dynamo has tried to compile.

    `describe` reads a graph before the backend changes it. `backward` gets a frame's id and what compiling its
    backward graph took later. `watched` may wrap what the backend returns.
    """
    current, phases = _CurrentFrame(), PhaseClock()

    def compile_frame(original: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        backend = backends.identify(given["compiler_fn"])
        runs_operator = backend.backend == "eager" and "_higher_order_ops" in given["code"].co_filename
        internal = runs_operator or hooks.is_internal(backend)
        frame = Frame(str(given["compile_id"]), given["code"])
        outer = current.frame
        # To trace a higher-order operator, torch may compile its body.
        current.frame = None if internal or outer else frame
        try:
            with phases.recording(frame.work, TRACING) if current.frame else contextlib.nullcontext():
                result = original(*args, **kwargs)
            frame.guards = _guards(result.guarded_code.guard_manager.root) if result.guarded_code else []
            return result
        except exc.Unsupported as error:
            frame.is_left_to_eager = not given["one_graph"]
            if "recompile limit" in str(error).lower():
                frame.recompile_limit = torch._dynamo.config.recompile_limit
            elif not getattr(error, "logged", False):
                frame.breaks.append((str(error), errors.traced_stack(error)))
            raise
        finally:
            current.frame = outer
            if not (internal or outer):
                finished(frame)

    def call_backend(original: Any, output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if not current.frame:
            return original(output, module, *args, **kwargs)
        current.frame.graph = describe(module)
        with phases.during(BACKEND):
            return watched(original(output, module, *args, **kwargs))

    def log_break(original: Any, *args: Any, **kwargs: Any) -> Any:
        error = inspect.signature(original).bind(*args, **kwargs).arguments["exc"]
        if current.frame and not error.logged:
            current.frame.breaks.append((str(error), errors.traced_stack(error)))
        return original(*args, **kwargs)

    def recompile_reasons(original: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        if current.frame:
            current.frame.failed_guards = list(found)
        return found

    def aten_graph(module: Any, examples: Any, keywords: Any, compile: Callable[[], Any]) -> tuple[Any, None]:
        if current.frame or not keywords.get("is_backward"):
            with phases.during(INDUCTOR):
                return compile(), None
        with phases.recording(work := CompileWork(), INDUCTOR):
            compiled = compile()
        backward(str(hooks.compilation_id()), work)
        return compiled, None

    def build_kernels(original: Any, *args: Any, **kwargs: Any) -> Any:
        with phases.during(BUILDING):
            return original(*args, **kwargs)

    wrappers: list[tuple[Any, str, Any]] = [
        (convert_frame, "_compile", compile_frame),
        (convert_frame, "get_and_maybe_log_recompilation_reasons", recompile_reasons),
        (GraphLowering, "_compile_to_module_lines", build_kernels),
        (OutputGraph, "_call_user_compiler", call_backend),
        (symbolic_convert.InstructionTranslatorBase, "log_graph_break", log_break),
    ]
    with hooks.wrapping() as wrap, hooks.watching_aten(aten_graph):
        for wrapper in wrappers:
            wrap(*wrapper)
        yield


def _guards(manager: Any) -> list[str]:
    """Returns the code of each guard under a guard manager, without the comment that quotes the source."""
    epilogue = manager.get_epilogue_lambda_guards() if hasattr(manager, "get_epilogue_lambda_guards") else []
    leaves = [*manager.get_leaf_guards(), *epilogue]
    parts = [re.split(r"\s+# ", part)[0].strip() for leaf in leaves for part in leaf.verbose_code_parts()]
    pairs = manager.get_key_value_managers().values() if hasattr(manager, "get_key_value_managers") else []
    children = [*manager.get_child_managers(), *(child for pair in pairs for child in pair if child)]
    return list(dict.fromkeys([*parts, *(part for child in children for part in _guards(child))]))


def watching_calls(called: Callable[[int], None]) -> contextlib.AbstractContextManager[None]:
    """Reports each call of a compiled function, by an id that is the same however many graphs it has."""
    original = eval_frame._callback_from_stance

    def entering(callback: Any) -> Any:
        if isinstance(callback, convert_frame.CatchErrorsWrapper):
            called(id(callback))
        return original(callback)

    eval_frame.skip_code(entering.__code__)
    return patched(eval_frame, "_callback_from_stance", entering)
