"""Runs a case eagerly, and writes every value to the blob store as it is computed."""

import contextlib
import math
from dataclasses import replace
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torch_repro._case.edit import Namer
from torch_repro._case.inputs import Dim, Full, Symbol, Tensor, dense_strides
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.trace import Contents, Opaque, Plain, Trace, TracedTensor, Value, Wrapped
from torch_repro._failures.phases import EAGER
from torch_repro._torch.case.load import NODE_NAME, Loaded
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import layout_of, save_storage, save_values
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import symbols, tensors
from torch_repro._torch.compat.tracing import Tracing
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.effects import Eager
from torch_repro._torch.worker.stages import symbolic_examples
from torch_repro._torch.worker.tracker import tracker

# As many values as fit a few lines of a script.
MOST_LITERAL_VALUES = 32

_WRITABLE = (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.layout)


def trace_serialized(serialized: SerializedCase) -> Trace:
    loaded = state.load(serialized)
    with state.configured(loaded):
        return trace(loaded)


def trace(loaded: Loaded) -> Trace:
    """Runs the case in eager, and records every value. Only the values that are still alive stay in memory."""
    with tracker.during(EAGER):
        # A graph that takes gradients itself, as under `torch.func.grad`, needs what autograd saves.
        with machine.tolerating_errors(), _saving_nothing():
            return _trace(loaded)
        return _trace(loaded)


def _trace(loaded: Loaded) -> Trace:
    tracer = _Tracer(loaded)
    state.seed(loaded)
    generators = state.generator_states()
    # Inference mode does not count writes.
    with state.calling(loaded, inference=False):
        tracer.run(*(tracer.inputs[name] for name in loaded.case.graph.params))
    return replace(tracer.trace, is_random=state.generator_states() != generators)


def _saving_nothing() -> Any:
    """Stops autograd from saving tensors, which would keep every activation alive. No backward pass follows."""

    def refuse(packed: None) -> torch.Tensor:
        raise RuntimeError("The tensors of the backward pass were not saved.")

    return torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, refuse)


class _Tracer(Eager):
    def __init__(self, loaded: Loaded) -> None:
        self.inputs = loaded.inputs()
        super().__init__(loaded.module(self.inputs, eager=True))
        self.trace = Trace()
        self._loaded, self._position = loaded, -1
        self._memories: dict[StorageWeakRef, int] = {}
        self._namer = Namer.beside(loaded.case)
        self._examples, self._names = _symbolic_values(loaded) if loaded.case.symbols else ({}, {})
        for name, value in self.inputs.items():
            self.trace.values[name] = self._describe(value, None)
            if isinstance(value, torch.Tensor) and tensors.has_memory(value):
                self.trace.contents[name] = _contents(value.detach())

    def run_node(self, n: torch.fx.Node) -> Any:
        if NODE_NAME not in n.meta:
            return super().run_node(n)
        name = n.meta[NODE_NAME]
        operands = [
            t for t in tensors.tensors_in(self.fetch_args_kwargs_from_env(n)) if tensors.has_memory(t)
        ]
        # A Triton kernel writes through pointers, which no version counter sees.
        stamp = self._digests if "triton_kernel_wrapper" in str(n.target) else tensors.version
        stamps = list(map(stamp, operands))
        value = super().run_node(n)
        self._position += 1
        written = [t for t, before in zip(operands, stamps, strict=True) if stamp(t) != before]
        if written:
            self.trace.writes[name] = tuple(self._memory(tensor, changed=True) for tensor in written)
        self.trace.values[name] = self._describe(value, self._examples.get(name))
        return value

    def _digests(self, tensor: torch.Tensor) -> object:
        return save_storage(tensor.untyped_storage(), self._loaded.blobs).pieces

    def _describe(self, value: Any, example: Any) -> Value:
        if isinstance(value, tuple | list):
            alike = isinstance(example, tuple | list) and len(example) == len(value)
            return tuple(map(self._describe, value, example if alike else [None] * len(value)))
        if isinstance(value, _WRITABLE):
            size = self._dim(value, example) if type(value) is int else None
            return Plain(ObjectNames().argument(value), size if isinstance(size, str) else None)
        if isinstance(value, torch.Tensor) and tensors.has_memory(value):
            return TracedTensor(self._layout(value, example), self._memory(value))
        if isinstance(value, torch.Tensor) and tensors.is_wrapper(value):
            with contextlib.suppress(UnsavableError):
                return Wrapped(
                    save_values({"value": value}, self._loaded.blobs, Namer(["value"]), ObjectNames())
                )
        return Opaque()

    def _memory(self, tensor: torch.Tensor, *, changed: bool = False) -> int:
        storage = tensor.untyped_storage()
        memory = self._memories.setdefault(StorageWeakRef(storage), len(self._memories))
        if changed or memory not in self.trace.history:
            saved = save_storage(storage, self._loaded.blobs)
            self.trace.history.setdefault(memory, []).append((self._position, saved))
        return memory

    def _layout(self, tensor: torch.Tensor, example: Any) -> Tensor:
        layout = layout_of(tensor, Full(0))
        if not isinstance(example, torch.Tensor) or example.dim() != tensor.dim():
            return layout
        shape = tuple(map(self._dim, tensor.shape, example.shape))
        order = sorted(range(tensor.dim()), key=lambda dimension: -tensor.stride()[dimension])
        if layout.stride and layout.stride == dense_strides(tensor.shape, order):
            inner = {
                dimension: [shape[d] for d in order[order.index(dimension) + 1 :]] for dimension in order
            }
            layout = replace(layout, stride=tuple(_product(inner[dimension]) for dimension in sorted(order)))
        return replace(layout, shape=shape)

    def _dim(self, size: int, example: Any) -> Dim:
        """Returns a size as a number, or as the name of a symbol if it is dynamic.

        Each expression becomes a symbol of its own. The compiler finds again the relations that it needs.
        """
        expression = symbols.size_expression(example) if isinstance(example, torch.SymInt) else size
        if isinstance(expression, int) or (hint := symbols.hint_of(example)) is None:
            return size
        if expression not in self._names:
            self._names[expression] = self._namer("n")
            self.trace.symbols[self._names[expression]] = Symbol(size, None if hint == size else hint)
        return self._names[expression]


def _product(dims: list[Dim]) -> Dim:
    number = math.prod(dim for dim in dims if isinstance(dim, int))
    names = " * ".join(dim for dim in dims if isinstance(dim, str))
    if not names:
        return number
    return names if number == 1 else f"{number} * {names}"


def _symbolic_values(loaded: Loaded) -> tuple[dict[str, Any], dict[int | str, str]]:
    """Returns each node's fake value, and the case's names for the symbols in them.

    Both are empty if fake propagation fails. Graphs that are cut from the trace then have static shapes.
    """
    values, tracing = loaded.inputs(hinted=True), Tracing()
    module = loaded.module(values)
    examples = None
    with machine.tolerating_errors():
        sized = symbolic_examples(loaded, values, tracing)
        with state.calling(loaded, inference=False):
            tracing.propagate(module, [sized[name] for name in loaded.case.graph.params])
        examples = sized
    if examples is None:
        return {}, {}
    nodes = {
        node.meta[NODE_NAME]: symbols.example_of(node)
        for node in module.graph.nodes
        if NODE_NAME in node.meta
    }
    return nodes, {symbols.size_expression(examples[name]): name for name in reversed(loaded.case.symbols)}


def _contents(tensor: torch.Tensor) -> Contents:
    values = tensor.tolist() if tensor.numel() <= MOST_LITERAL_VALUES else None
    if not tensor.numel() or tensor.is_complex():
        return Contents(0, 1, values)
    comparable = tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize == 1 else tensor
    comparable = (
        comparable.long() if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64) else comparable
    )
    return Contents(comparable.min().item(), comparable.max().item(), values)
