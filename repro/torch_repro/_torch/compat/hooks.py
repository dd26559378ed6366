"""Patches the points where a running program enters the compiler, and reports them to a `Watcher`."""

import contextlib
import functools
import importlib
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch._dynamo import convert_frame, eval_frame
from torch._dynamo.backends.distributed import DDPOptimizer
from torch._dynamo.output_graph import OutputGraph
from torch._inductor import compile_fx
from torch._inductor.output_code import CompiledFxGraph
from torch.utils._pytree import tree_leaves

from torch_repro._torch.compat import backends, errors, failed_calls, settings
from torch_repro._torch.compat.backends import Backend, Compiled
from torch_repro._torch.compat.patch import patched

# A wrapper for a graph's calls. It gets a function that makes the call, and the call's arguments.
Run = Callable[[Callable[[], Any], Sequence[Any]], Any]


class Exported(NamedTuple):
    """The wrappers through which an AOTInductor package is loaded, and its model is called."""

    load: Callable[[Callable[[], Any]], Any]
    run: Run


class Watcher(Protocol):
    def dynamo_graph(
        self,
        module: Any,
        examples: Sequence[Any],
        backend: Backend,
        fullgraph: bool,
        compile: Callable[[], Compiled],
    ) -> Compiled: ...

    def aten_graph(
        self, module: Any, examples: Sequence[Any], keywords: dict[str, Any], compile: Callable[[], Any]
    ) -> tuple[Any, Run | None]:
        """Handles a graph on its way to Inductor. Returns `compile`'s result, and a wrapper for its calls or None."""

    def exported_graph(
        self, module: Any, examples: Sequence[Any], options: dict[str, Any], compile: Callable[[], Any]
    ) -> tuple[Any, Exported | None]:
        """Handles a program on its way to AOTInductor. `module` is a function that returns the graph."""

    def backward_pass(self, roots: Any, run: Callable[[], Any]) -> Any: ...

    def tracing_failed(self, tracer: str, error: BaseException) -> None: ...

    def export_failed(self, given: dict[str, Any], error: BaseException) -> None:
        """Handles an error of `torch.export`. `given` has the module, `args`, `kwargs` and the options."""


def is_internal(backend: Backend) -> bool:
    """Says whether torch called Dynamo itself, as it does to export and to run a higher-order operator eagerly."""
    closure = "<locals>" in getattr(backend.backend, "__qualname__", "")
    return torch.compiler.is_exporting() or (closure and backend.backend.__module__.startswith("torch."))


def compilation_id() -> object:
    """Returns Dynamo's id of the current compilation, which a graph's forward and backward share."""
    return torch._guards.CompileContext.current_compile_id()


def in_compiled_autograd() -> bool:
    return bool(torch._dynamo.compiled_autograd.in_compiled_autograd_region)


def in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def compiled_autograd_is_on() -> bool:
    return bool(torch._dynamo.compiled_autograd.compiled_autograd_enabled)


def nodes_that_feed_inputs(outputs: Sequence[torch.Tensor], arguments: Sequence[Any]) -> list[Any]:
    """Returns the autograd nodes of one call that compute the gradients of its arguments.

    With AOTAutograd that is a single node. Other backends have one for each operation that reads an argument.
    """
    found, seen = [], {getattr(argument, "grad_fn", None) for argument in arguments}
    outside, pending = set(seen), [output.grad_fn for output in outputs]
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        if node.name() == "CompiledFunctionBackward":
            found.append(node)
            continue
        following = [item for item, _ in node.next_functions if item is not None]
        inner = [item for item in following if item not in outside and not hasattr(item, "variable")]
        found += [node] if len(inner) < len(following) else []
        pending += inner
    return found


def without_autograd_cache() -> Any:
    """Turns off AOTAutograd's cache, since a hit in it would skip the ATen hook."""
    return settings.settings({"functorch.enable_autograd_cache": False})


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    def run_backward(original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        return backward_pass(roots, functools.partial(original, roots, *args, **kwargs))

    # A compiled function may call `backward`, and Dynamo must not take the watcher for the user's code.
    backward_pass = torch._dynamo.disable(watcher.backward_pass)
    with wrapping() as wrap, watching_aten(watcher.aten_graph):
        _watch_dynamo(watcher, wrap)
        _watch_export(watcher, wrap)
        wrap(torch.autograd, "_engine_run_backward", run_backward)
        yield


@contextlib.contextmanager
def wrapping() -> Iterator[Callable[..., None]]:
    """Yields `wrap(owner, name, wrapper)`, which patches a function until the context ends.

    The wrapper is called with the original function, and then the call's arguments.
    """

    def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        for function in (replacement, wrapper):
            eval_frame.skip_code(function.__code__)
        stack.enter_context(patched(owner, name, replacement))

    with contextlib.ExitStack() as stack:
        yield wrap


def _watch_dynamo(watcher: Watcher, wrap: Callable[..., None]) -> None:
    def call_backend(original: Any, output: Any, module: Any, examples: Any) -> Any:
        compiler = output.compiler_fn
        splitter = getattr(compiler, "__self__", None)
        fullgraph = bool(getattr(output.root_tx, "one_graph", False))
        backend = backends.identify(
            splitter.backend_compile_fn if isinstance(splitter, DDPOptimizer) else compiler
        )

        def watched(compile: Any, graph: Any, inputs: Any, **kwargs: Any) -> Any:
            start = functools.partial(compile, graph, inputs, **kwargs)
            return watcher.dynamo_graph(graph, inputs, backend, fullgraph, start)

        if not isinstance(splitter, DDPOptimizer):
            return watched(functools.partial(original, output), module, examples)
        # DDP cuts the graph at its buckets, and it is the pieces that are compiled.
        with patched(splitter, "backend_compile_fn", functools.partial(watched, splitter.backend_compile_fn)):
            return original(output, module, examples)

    def convert(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            if not errors.came_from_compiling(error):
                watcher.tracing_failed("Dynamo", error)
            raise

    wrap(OutputGraph, "_call_user_compiler", call_backend)
    wrap(convert_frame.CatchErrorsWrapper, "__call__", convert)
    wrap(torch._dynamo.utils, "run_node", failed_calls.noting_failure)


@contextlib.contextmanager
def watching_aten(aten_graph: Callable[..., tuple[Any, Run | None]]) -> Iterator[None]:
    def compile_inner(original: Any, module: Any, examples: Any, *args: Any, **kwargs: Any) -> Any:
        keywords = {name: kwargs[name] for name in backends.ATEN_KEYWORDS if kwargs.get(name)}
        if backends.VISIBLE_OUTPUTS in (meta := module.graph.output_node().meta):
            keywords[backends.VISIBLE_OUTPUTS] = meta[backends.VISIBLE_OUTPUTS]
        keywords = {name: list(v) if isinstance(v, Sequence) else v for name, v in keywords.items()}
        start = functools.partial(original, module, examples, *args, **kwargs)
        compiled, run = aten_graph(module, examples, keywords, start)
        # Callers test the result's type, so it cannot be wrapped in a function.
        if run and isinstance(compiled, CompiledFxGraph):
            runs[id(compiled)] = (compiled, run, bool(keywords.get("is_backward")))
        return compiled

    def call(original: Any, compiled: Any, inputs: list[Any]) -> Any:
        if id(compiled) not in runs:
            return original(compiled, inputs)
        _, run, is_backward = runs[id(compiled)]
        # The graph empties the list, which frees each saved activation after its last use. A copy would keep them all.
        return run(lambda: original(compiled, inputs), inputs if is_backward else list(inputs))

    runs: dict[int, tuple[Any, Run, bool]] = {}
    with wrapping() as wrap:
        wrap(compile_fx, "_compile_fx_inner", compile_inner)
        wrap(CompiledFxGraph, "__call__", call)
        yield


def _watch_export(watcher: Watcher, wrap: Callable[..., None]) -> None:
    packages: dict[str, Exported] = {}

    def export(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            watcher.export_failed(inspect.signature(original).bind(*args, **kwargs).arguments, error)
            raise

    def package(original: Any, program: Any, *args: Any, **kwargs: Any) -> Any:
        start = functools.partial(original, program, *args, **kwargs)
        options = dict(kwargs.get("inductor_configs") or {})
        examples = tree_leaves(program.example_inputs)
        path, exported = watcher.exported_graph(
            lambda: program.module(check_guards=False), examples, options, start
        )
        if exported and isinstance(path, str | os.PathLike):
            packages[os.path.abspath(path)] = exported
        return path

    def load(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        start = functools.partial(original, path, *args, **kwargs)
        if not isinstance(path, str | os.PathLike) or not (exported := packages.get(os.path.abspath(path))):
            return start()
        model = exported.load(start)
        model._torch_repro_run = exported.run
        return model

    def call(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        run = getattr(model, "_torch_repro_run", None)
        start = functools.partial(original, model, *args, **kwargs)
        return run(start, tree_leaves((args, kwargs))) if run else start()

    wrap(importlib.import_module("torch.export._trace"), "_export", export)
    wrap(torch._inductor, "aoti_compile_and_package", package)
    wrap(torch._inductor, "aoti_load_package", load)
    wrap(importlib.import_module("torch.export.pt2_archive._package").AOTICompiledModel, "__call__", call)
