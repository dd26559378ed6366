"""Identifies the backend that Dynamo was given, and compiles a graph with a backend at each stage."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends import registry
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._inductor import codecache, compile_fx
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx

from torch_repro._failures.messages import error_line
from torch_repro._torch.compat.patch import patched
from torch_repro._torch.compat.spelling import INDUCTOR_RANDOM
from torch_repro._torch.compat.tracing import Tracing

Compiled = Callable[..., Any]

# What lowering reads from the keywords of `compile_fx_inner`, and from the metadata of the graph's output node.
ATEN_KEYWORDS = ("is_backward", "is_inference", "static_input_idxs", "cpp_wrapper", "layout_opt")
VISIBLE_OUTPUTS = "user_visible_output_idxs"


class Untraceable(Exception):
    """Our own tracing failed before the compiler was called, so this says nothing of the compiler."""


@contextlib.contextmanager
def our_tracing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Untraceable(error_line(error)) from error


@dataclass(frozen=True)
class Backend:
    """The backend and options that `torch.compile` was given.

    For Inductor, `mode=` has already become options. `context` says that Dynamo entered the backend's
    `backend_ctx_ctor`, which `torch.compile` hides from it.
    """

    backend: Any
    mode: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    dynamic: bool | None = None
    context: bool = False


def identify(compiler: Any) -> Backend:
    context = hasattr(compiler, "backend_ctx_ctor")
    while hasattr(compiler, "_torchdynamo_orig_backend"):
        compiler = compiler._torchdynamo_orig_backend
    if isinstance(compiler, torch._TorchCompileInductorWrapper):
        return Backend("inductor", None, dict(compiler.config), compiler.dynamic)
    if isinstance(compiler, torch._TorchCompileWrapper):
        mode, options = compiler.kwargs.get("mode"), compiler.kwargs.get("options", {})
        return Backend(_registered_name(compiler.compiler_fn), mode, options, compiler.dynamic, context)
    return Backend(_registered_name(compiler), context=context)


def _registered_name(function: Any) -> Any:
    """Returns the name of one of torch's own backends, and any other backend as it is.

    The name of a third-party backend means nothing until its module is imported.
    """
    if getattr(function, "__module__", "").startswith("torch."):
        return next((name for name, known in registry._COMPILER_FNS.items() if known is function), function)
    return function


def look_up(backend: Any) -> Any:
    """Returns the backend's function. Raises for a name that nobody has registered."""
    return registry.lookup_backend(backend)


def backend_context(backend: Any) -> Any:
    return getattr(look_up(backend), "backend_ctx_ctor", contextlib.nullcontext)()


def _compiler(backend: Backend) -> Any:
    if backend.backend == "inductor":
        return torch._TorchCompileInductorWrapper(backend.mode, backend.options, backend.dynamic)
    return torch._TorchCompileWrapper(backend.backend, backend.mode, backend.options, backend.dynamic)


def compile_dynamo(
    backend: Backend, module: torch.fx.GraphModule, examples: Sequence[Any], tracing: Tracing
) -> Compiled:
    with tracing.active():
        compiled: Compiled = _compiler(backend)(module, list(examples))
    return compiled


def asks_for_retrace(error: BaseException) -> bool:
    """Says whether the backend asks Dynamo to trace again with a float made constant. It has noted which float."""
    return isinstance(error, TensorifyScalarRestartAnalysis)


def forget_retraces() -> None:
    torch._dynamo.symbolic_convert.TensorifyState.clear()


def compile_aten(
    backend: Backend,
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    tracing: Tracing,
    keywords: dict[str, Any],
) -> Compiled:
    with our_tracing():
        fakes = [tracing.fake(example) for example in examples]
    with tracing.active(), torch._inductor.config.patch(_compiler(backend).config):
        with our_tracing():
            traced = _trace_aten(module, fakes, tracing, keywords)
        passed = {name: keywords[name] for name in ATEN_KEYWORDS if name in keywords}
        passed["static_input_idxs"] = [n for n in passed.get("static_input_idxs", ()) if n < len(fakes)]
        with V.set_fake_mode(tracing.mode):
            compiled = compile_fx.compile_fx_inner(traced, fakes, **passed)
    return lambda *arguments: compiled(list(arguments))


def boxed(function: Callable[[Sequence[Any]], Any]) -> Compiled:
    """Marks a function that stands in for a compiled ATen graph, so that it gets its arguments in one list."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def _trace_aten(
    module: torch.fx.GraphModule, fakes: list[Any], tracing: Tracing, keywords: dict[str, Any]
) -> torch.fx.GraphModule:
    """Traces an ATen graph again, so that every node, in subgraphs too, has the metadata that lowering reads."""
    with (
        tracing.mode,
        # Some of the shape functions that are written in C++ refuse symbolic sizes.
        enable_python_dispatcher(),
        torch.fx.traceback.preserve_node_meta(),
        patched(tracing.mode, "allow_non_fake_inputs", True),
    ):
        traced = make_fx(torch.fx.Interpreter(module).run)(*fakes)
    operators = {getattr(node.target, "_opname", "") for node in traced.graph.nodes}
    if torch._inductor.config.fallback_random and operators.intersection(INDUCTOR_RANDOM):
        raise Untraceable("its random numbers are Inductor's own, and cannot be made the same as eager's")
    traced.graph.set_codegen(torch.fx.graph.CodeGen())
    output = traced.graph.output_node()
    count = len(output.args[0])  # type: ignore[arg-type]
    output.meta[VISIBLE_OUTPUTS] = [n for n in keywords.get(VISIBLE_OUTPUTS, range(count)) if n < count]
    compile_fx._recursive_record_original_output_strides(traced)
    traced.recompile()
    return traced


def compile_ahead_of_time(
    backend: Backend, module: torch.fx.GraphModule, examples: Sequence[Any], dynamic: Sequence[Sequence[int]]
) -> Callable[[], Compiled]:
    """Exports the graph, builds an AOTInductor package, and returns a function that loads it."""
    dims = [dict.fromkeys(positions, torch.export.Dim.AUTO) or None for positions in dynamic]
    with our_tracing():
        program = torch.export.export(
            module, tuple(examples), dynamic_shapes=tuple(dims) if any(dims) else None
        )
    directory = tempfile.TemporaryDirectory()
    package = str(Path(directory.name) / "model.pt2")
    torch._inductor.aoti_compile_and_package(
        program, package_path=package, inductor_configs=dict(backend.options)
    )

    def load() -> Any:
        with directory:
            return torch._inductor.aoti_load_package(package)

    return load


@contextlib.contextmanager
def compiled_autograd(backend: Backend) -> Iterator[None]:
    compiler = torch.compile(
        backend=backend.backend, options=backend.options or None, dynamic=backend.dynamic
    )
    with torch._dynamo.compiled_autograd._enable(compiler):
        yield


class StoppedBeforeBuild(BaseException):
    """Ends a compilation early. It is not an Exception, so that the compiler lets it through."""


@contextlib.contextmanager
def stopping_before_build() -> Iterator[None]:
    """Ends a compilation once its code is generated, which spares the C++ compiler."""
    from torch._inductor.graph import GraphLowering

    def stop(*args: Any, **kwargs: Any) -> None:
        raise StoppedBeforeBuild

    with patched(GraphLowering, "_compile_to_module_lines", stop):
        yield


def stopping_after_headers() -> contextlib.AbstractContextManager[None]:
    """Ends a compilation once the headers that all kernels share are precompiled."""
    build = codecache._worker_compile_cpp

    def only_headers(lock: str, *args: Any, **kwargs: Any) -> Any:
        if "precompiled_headers" not in lock:
            raise StoppedBeforeBuild
        return build(lock, *args, **kwargs)

    return patched(codecache, "_worker_compile_cpp", only_headers)
