"""Hands a case's graph to the compiler, as the program did at that stage."""

from collections import Counter
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.inputs import Size, Tensor, evaluate, needs, symbols_in
from torch_repro._case.settings import calls_before_cuda_graph_replay
from torch_repro._failures.phases import COMPILE, LOAD, RUN
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import backends, gpu, tensors
from torch_repro._torch.compat.tracing import Tracing
from torch_repro._torch.worker import allocator, effects, state
from torch_repro._torch.worker.effects import Effect, Effects
from torch_repro._torch.worker.tracker import tracker

_MOST_RETRACES = 4
_SCALAR_READS = ("item", "tolist", "_local_scalar_dense")


class Compilation:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        values = loaded.inputs(hinted=True)
        self._calls_to_skip = calls_before_cuda_graph_replay(loaded.case.state)
        self._has_cuda_graphs = bool(self._calls_to_skip)
        self._held = {name: values[name] for name in loaded.case.attributes if name in loaded.case.tensors}
        if self._has_cuda_graphs:
            # A CUDA graph is recorded again whenever a parameter or a buffer has moved.
            self._held |= {name: values[name] for name in _static_inputs(loaded.case)}
        hinted = any(symbol.hint is not None for symbol in loaded.case.symbols.values())
        self._unused = None if hinted else values
        tracker.enter(COMPILE)
        self.function = self._compile(values)

    def run(self) -> Effects:
        """Calls the compiled graph, and returns its effects. Each call starts from the saved input values.

        Under CUDA graphs, it is a call that replays the graph.
        """
        if not self._has_cuda_graphs:
            return self._call()
        while self._calls_to_skip:
            self._calls_to_skip -= 1
            gpu.start_cuda_graph_step()
            self._call()
        gpu.start_cuda_graph_step()
        # The next replay overwrites this one's outputs.
        return {
            key: item.clone() if isinstance(item, torch.Tensor) else item
            for key, item in self._call().items()
        }

    def _call(self) -> Effects:
        values, self._unused = self._unused or self._fresh(), None
        tracker.enter(RUN)
        with allocator.patterned_memory():
            found = effects.run(self._loaded, self.function, values, compiled=True)
        return {
            **found,
            **{Effect("input", name): tensor.detach().clone() for name, tensor in self._held.items()},
        }

    def _fresh(self) -> dict[str, Any]:
        values = self._loaded.inputs()
        for name, tensor in self._held.items():
            tensor.grad = None
            if tensors.has_memory(tensor):
                tensor.untyped_storage().copy_(values[name].untyped_storage())
        return values | self._held

    def _compile(self, values: dict[str, Any]) -> backends.Compiled:
        backends.forget_retraces()
        for _ in range(_MOST_RETRACES):
            try:
                return self._compile_once(values)
            except Exception as error:
                if not backends.asks_for_retrace(error):
                    raise
        return self._compile_once(values)

    def _compile_once(self, values: dict[str, Any]) -> backends.Compiled:
        loaded, case = self._loaded, self._loaded.case
        backend, module = state.backend_of(loaded), loaded.module(values)
        if case.stage == "aoti":
            tensors_given = [case.tensors.get(name) for name in case.graph.params]
            dynamic = [
                [n for n, dim in enumerate(t.shape) if isinstance(dim, str)] if t else []
                for t in tensors_given
            ]
            with state.calling(loaded):
                load = backends.compile_ahead_of_time(
                    backend, module, [values[n] for n in case.graph.params], dynamic
                )
            tracker.enter(LOAD)
            return load()
        tracing = Tracing()
        with backends.our_tracing():
            examples = symbolic_examples(loaded, values, tracing)
        arguments = [examples[name] for name in case.graph.params]
        if case.stage == "aot":
            with state.calling(loaded, inference=False):
                return backends.compile_aten(backend, module, arguments, tracing, case.state.aten)
        tracing.mark_as_dynamo_graph(module, {name for name, tensor in case.tensors.items() if tensor.role})
        with state.calling(loaded, inference=False), backends.our_tracing():
            tracing.propagate(module, arguments)
        reads_scalars = any(
            node.op in _SCALAR_READS for function in case.functions for node in function.nodes
        )
        if not case.state.fullgraph and not reads_scalars:
            tracing.refuse_scalar_outputs()
        with state.calling(loaded, inference=False):
            return backends.compile_dynamo(backend, module, arguments, tracing)


def _static_inputs(case: Case) -> list[str]:
    """Names the inputs that keep their address from call to call. One that aliases another input is left out."""
    positions = case.state.aten.get("static_input_idxs", ())
    marked = {name for position, name in enumerate(case.graph.params) if position in positions}
    sharing = Counter(source for tensor in case.tensors.values() for source in needs(tensor))
    return [
        name
        for name, tensor in case.given.items()
        if (tensor.role or name in marked)
        and tensor.leaf
        and not symbols_in(*tensor.dims)
        and not sharing[name]
        and all(sharing[source] == 1 and source not in case.tensors for source in needs(tensor))
    ]


def symbolic_examples(loaded: Loaded, values: dict[str, Any], tracing: Tracing) -> dict[str, Any]:
    """Tells `tracing` which sizes are dynamic and how they are related. Returns `values` with symbolic sizes."""
    case = loaded.case
    sizes: dict[str, Any] = {}
    equations = []
    for name, declared in case.given.items():
        fake = tracing.declare(name, values[name], _dim_kinds(loaded, declared))
        strides = fake.stride() if declared.stride else ()
        for dim, size in zip(declared.dims, (*fake.shape, *strides, fake.storage_offset()), strict=True):
            if isinstance(dim, str) and isinstance(size, torch.SymInt):
                if dim in case.symbols and dim not in sizes:
                    sizes[dim] = size
                else:
                    equations.append((dim, size))
    for name, symbol in case.symbols.items():
        if name not in sizes:
            sizes[name] = tracing.symbol(name, values[name], unbacked=bool(symbol.unbacked))
        for bound in (f"{name} >= {symbol.low}", f"{name} <= {symbol.high}"):
            if not bound.endswith("None"):
                tracing.assume(evaluate(bound, sizes))
    for dim, size in equations:
        tracing.assume(evaluate(dim, sizes) == size)
    for guard in case.guards:
        tracing.assume(evaluate(guard, sizes))
    derived = {
        name: evaluate(item.expression, sizes) for name, item in case.inputs.items() if isinstance(item, Size)
    }
    return values | sizes | derived


def _dim_kinds(loaded: Loaded, declared: Tensor) -> list[str]:
    kinds = {name: "unbacked" for name, symbol in loaded.case.symbols.items() if symbol.unbacked}
    return ["static" if isinstance(dim, int) else kinds.get(dim, "dynamic") for dim in declared.shape]
