"""Unwraps the exceptions of Dynamo and Inductor, and tells where they came from."""

import re
import traceback
from types import FrameType

from torch._dynamo import exc
from torch._inductor import exc as inductor
from torch._inductor.compile_worker.subproc_pool import SubprocException
from torch.utils.checkpoint import _StopRecomputationError

_WRAPPERS = (exc.BackendCompilerFailed, inductor.InductorError, inductor.LoweringException)
_COMPILING = {"_compile_fx_inner", "bw_compiler", "_wrapped_bw_compiler", "call_user_compiler"}
_EXCERPT = re.compile(r"[ \d]+\|")
_BUILDING = (
    "codecache.py",
    "cpp_builder.py",
    "cpu_vec_isa.py",
    "compile_tasks.py",
    "async_compile.py",
    "triton_heuristics.py",
    "triton_helpers.py",
)

# Frames that only pass a call along. They differ between a program and its replay.
_PLUMBING = (
    "torch/__init__.py",
    "torch/_compile.py",
    "torch/_dynamo/",
    "torch/_functorch/_aot_autograd/runtime_wrappers.py",
    "torch/_functorch/_aot_autograd/utils.py",
    "torch/_ops.py",
    "torch/_tensor.py",
    "torch/autograd/",
    "torch/fx/graph_module.py",
    "torch/fx/_lazy_graph_module.py",
    "torch/nn/modules/module.py",
    "torch/utils/",
)


def chain(error: BaseException) -> list[BaseException]:
    """Returns the error, then the one inside each of the compiler's wrapper exceptions, down to the real cause."""
    errors = [error]
    while isinstance(error, _WRAPPERS):
        inner = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
        if inner is None or inner in errors:
            break
        errors.append(error := inner)
    return errors


def causes(error: BaseException) -> list[BaseException]:
    """Returns the errors of `chain`, and goes on through any `raise ... from` too."""
    errors = chain(error)
    while (inner := errors[-1].__cause__) and inner not in errors:
        errors += chain(inner)
    return errors


def frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def is_plumbing(file: str) -> bool:
    return file.startswith(_PLUMBING)


def came_from_compiling(error: BaseException) -> bool:
    """Says whether the error was raised while a backend compiled a graph.

    It goes by the traceback, not by when the error came, since a backward graph is compiled when it first runs.
    """
    names = {frame.f_code.co_name for link in chain(error) for frame in frames(link)}
    return isinstance(error, _WRAPPERS) or bool(names & _COMPILING)


def came_from_building(error: BaseException) -> bool:
    """Says whether the error was raised while generated code was written to the cache, built or loaded."""
    cause = chain(error)[-1]
    files = (frame.f_code.co_filename for frame in frames(cause))
    in_inductor = [file for file in files if "/torch/_inductor/" in file]
    needs_machine = isinstance(cause, OSError | ImportError)
    return bool(in_inductor) and (needs_machine or in_inductor[-1].endswith(_BUILDING))


def is_control_flow(error: BaseException) -> bool:
    """Says whether a backend raised this to make Dynamo trace again, break the graph or skip the frame."""
    return isinstance(
        error, (exc.RestartAnalysis, exc.SkipFrame, exc.Unsupported, *exc.exceptions_allowed_to_be_fallback)
    )


def ends_recomputation(error: BaseException) -> bool:
    """Says whether eager's `checkpoint` raised this to end a recomputation, once it had every tensor it needs."""
    return isinstance(error, _StopRecomputationError)


def compiler_output(error: BaseException) -> str | None:
    """Returns what the C++ compiler printed. torch's headers give thousands of warnings, which are left out."""
    if not isinstance(error, inductor.CppCompileError):
        return None
    lines = str(error.output).splitlines()
    return "\n".join(line for line in lines if ": warning: " not in line and not _EXCERPT.match(line))


def traceback_from_pool(error: BaseException) -> str | None:
    """Returns the printed traceback of an error that was raised in Inductor's pool of compilers."""
    return str(error.details) if isinstance(error, SubprocException) else None


def lacks_compiler(error: BaseException) -> bool:
    return isinstance(chain(error)[-1], inductor.InvalidCxxCompiler)


def traced_stack(error: BaseException) -> list[traceback.FrameSummary]:
    """Returns the user's frames that Dynamo was tracing when it raised the error."""
    return list(getattr(error, "real_stack", None) or [])


def without_resuming(function: str) -> str:
    """Returns the user's name for a function, given the name of a resume function.

    Dynamo names the code after a graph break `torch_dynamo_resume_in_NAME_at_LINE`.
    """
    return re.sub(r"^(torch_dynamo_resume_in_)+(.+?)(_at_\d+)+$", r"\2", function)
