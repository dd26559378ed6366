"""Records a graph as the compiler received it, so that it can become a case with the inputs of any call."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, global_names, renamed
from torch_repro._case.inputs import Dim, Input, Size, Symbol, Tensor, dense_strides, evaluate, symbols_in
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import RECORDED_VARIABLES, Stage, State
from torch_repro._torch.case.from_fx import Converter, compiled_function_of
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import save_storage, save_values
from torch_repro._torch.case.user_code import saving
from torch_repro._torch.compat import gpu, groups, settings, symbols, tensors
from torch_repro._torch.compat.backends import Backend


@dataclass(frozen=True)
class StateBefore:
    """What a call changes, as it was before the call: copies of some storages, and the random generators.

    `is_lost` says that a kernel's fault has made the GPU's memory unreadable, so that values must be made up. If the
    arguments are gone too, and the fake ones stand for them, `shape_key` has the sizes that they had.
    """

    storages: dict[int, torch.UntypedStorage] = field(default_factory=dict)
    generators: dict[str, torch.Tensor] = field(default_factory=dict)
    is_lost: bool = False
    shape_key: tuple[int, ...] = ()


class CollectiveResult(NamedTuple):
    """What tracing found out about the result of one collective. `dims` is None if its size depends on the data."""

    dims: list[Dim] | None
    requires_grad: bool


class Recording:
    """A copy of a graph, with its symbolic sizes, backend and settings.

    Creating one raises UnsavableError if the graph, the backend or a setting cannot be saved.
    """

    def __init__(
        self, module: Any, examples: Sequence[Any], stage: Stage, backend: Backend, **state: Any
    ) -> None:
        self.references = ObjectNames()
        self.function = compiled_function_of(module)
        placeholders = module.graph.find_nodes(op="placeholder")
        fakes = [_traced_value(node, example) for node, example in zip(placeholders, examples, strict=True)]
        self.fake_arguments = fakes
        values = tensors.tensors_in([symbols.example_of(node) for node in module.graph.nodes] + fakes)
        self.gpu = next((value.device for value in values if value.device.type == "cuda"), None)
        self._facts, self._guards = symbols.facts_of([size for fake in fakes for size in _sizes(fake)])
        self._dims = [[symbols.size_expression(size) for size in _sizes(fake)] for fake in fakes]
        symbol_nodes = {
            dims[0]: node
            for node, fake, dims in reversed(list(zip(placeholders, fakes, self._dims, strict=True)))
            if isinstance(fake, torch.SymInt) and dims[0] in self._facts
        }
        converter = Converter(self.references, list(self._facts))
        graph = converter.function(module, "graph", {node: str(name) for name, node in symbol_nodes.items()})
        graph = replace(
            graph, result=tuple(graph.result) if isinstance(graph.result, list | tuple) else (graph.result,)
        )
        self._attributes = converter.attributes
        self._passed_through = {
            position
            for position, node in enumerate(placeholders)
            if stage == "aot" and _only_passes_through(node, examples[position])
        }
        waits = [symbols.example_of(node) for node in module.graph.nodes if groups.is_wait(str(node.target))]
        self.collective_results = [
            CollectiveResult(self._known_dims(fake), bool(getattr(fake, "requires_grad", False)))
            for fake in waits
        ]
        self._symbol_positions = {
            str(dim): (argument, position)
            for argument, dims in reversed(list(enumerate(self._dims)))
            for position, dim in enumerate(dims)
            if dim in self._facts
        }
        self.stage, self.has_outputs = stage, bool(graph.result)
        self._case = Case(graph, {}, converter.subgraphs, stage=stage, state=self._state(backend, state))

    def _known_dims(self, fake: Any) -> list[Dim] | None:
        """Returns a value's sizes in terms of the inputs' symbols, or None if one depends on the data."""
        dims = [symbols.size_expression(size) for size in _sizes(fake)]
        used = {name for dim in dims if isinstance(dim, str) for name in symbols_in(dim)}
        return dims if used <= self._facts.keys() else None

    def _state(self, backend: Backend, state: dict[str, Any]) -> State:
        def encode(part: str, value: Any) -> Any:
            with saving(part):
                return self.references.setting(value)

        devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
        return State(
            backend=encode("the backend", backend.backend),
            backend_context=backend.context,
            mode=backend.mode,
            options={name: encode(f"the option `{name}`", value) for name, value in backend.options.items()},
            dynamic=backend.dynamic,
            grad_mode="enabled" if torch.is_grad_enabled() else "no_grad",
            autocast={device: _dtype_name(torch.get_autocast_dtype(device)) for device in devices},
            default_dtype=_dtype_name(torch.get_default_dtype()),
            threads=torch.get_num_threads(),
            flags=settings.changed_flags(),
            settings={
                name: encode(f"the setting `{name}`", value)
                for name, value in settings.changed_settings().items()
            },
            env={name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ},
            **state,
        )

    def saved_outputs(self, outputs: Any) -> list[Any]:
        """Returns a call's outputs as its replay gives them, where an object that only passes through is None."""
        flat = tensors.flatten(outputs)
        return [None if _is_object(item) else item for item in flat] if self._passed_through else flat

    def shape_key(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """Returns the values of the graph's symbols in one call, which tell a dynamic graph's input shapes apart."""
        return tuple(self._bind(arguments).values())

    def _bind(self, arguments: Sequence[Any]) -> dict[str, int]:
        bound = {}
        for name, (argument, position) in self._symbol_positions.items():
            sizes = _sizes(arguments[argument])
            if position < len(sizes) and isinstance(sizes[position], int):
                bound[name] = sizes[position]
        return bound

    def state_now(self, storages: dict[int, torch.UntypedStorage] | None = None) -> StateBefore:
        """Returns the state of the generators that the graph can draw from, with these copies of storages."""
        generators = {
            "cpu": torch.get_rng_state(),
            "cuda": gpu.generator_state(self.gpu) if self.gpu else None,
        }
        return StateBefore(
            storages or {}, {name: item for name, item in generators.items() if item is not None}
        )

    def synchronize(self) -> None:
        if self.gpu:
            gpu.synchronize(self.gpu)

    def case(self, arguments: Sequence[Any], blobs: Blobs, before: StateBefore | None = None) -> Case:
        """Saves a call's inputs, and returns its case. Pass `before` if the call has already run."""
        before = before or self.state_now()
        bound = self._bind(arguments)
        inputs: dict[str, Input] = {}
        for name, facts in self._facts.items():
            value = bound.get(name, 2 if facts.hint is None else facts.hint)
            hint = None if facts.hint == value else facts.hint
            inputs[name] = Symbol(value, hint, facts.low, facts.high, True if facts.hint is None else None)
        sizes = {name: symbol.value for name, symbol in inputs.items() if isinstance(symbol, Symbol)}
        params = self._case.graph.params
        arguments = [None if i in self._passed_through else item for i, item in enumerate(arguments)]
        values = {name: value for name, value in zip(params, arguments, strict=True) if name not in sizes}
        namer = Namer.beside(replace(self._case, inputs=inputs | dict.fromkeys(self._attributes, Symbol(0))))
        inputs |= save_values(
            self._attributes | values, blobs, namer, self.references, before.storages, made_up=before.is_lost
        )
        for name, dims in zip(params, self._dims, strict=True):
            if name not in sizes and any(isinstance(dim, str) for dim in dims):
                inputs[name] = made_symbolic(inputs[name], dims, sizes)
        for name, value in zip(self._symbol_positions, before.shape_key, strict=False):
            if isinstance(symbol := inputs[name], Symbol) and symbol.value != value:
                inputs[name] = replace(symbol, value=value, hint=self._facts[name].hint)
        code = self.references.code
        guards = tuple(guard for guard in self._guards if set(symbols_in(guard)) <= set(sizes))
        case = replace(self._case, inputs=inputs, guards=guards, imports=code.imports, prelude=code.prelude)
        case = case.with_state(
            process_groups=self.references.process_groups,
            random_state=_random_state(before.generators, blobs),
        )
        # Dynamo leaves inference mode while it compiles, so only a call shows it.
        if torch.is_inference_mode_enabled() and not torch.is_grad_enabled():
            case = case.with_state(grad_mode="inference")
        return renamed(
            case, {name: namer(name) for name in global_names(case) if name not in ("graph", "inputs")}
        )


def _is_object(value: Any) -> bool:
    return not isinstance(
        value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | int | float | None
    )


def _only_passes_through(placeholder: torch.fx.Node, example: Any) -> bool:
    """Says whether an input is an object that no operation reads, as a DTensor's mesh is. It need not be saved."""
    return _is_object(example) and all(user.op == "output" for user in placeholder.users)


def _traced_value(node: torch.fx.Node, example: Any) -> Any:
    symbolic = isinstance(example, torch.SymInt) or (
        isinstance(example, torch.Tensor) and tensors.is_fake(example)
    )
    return example if symbolic else symbols.example_of(node)


def _sizes(value: Any) -> list[Any]:
    """Returns a tensor's shape, strides and offset, in the order of `Tensor.dims`, or an integer by itself."""
    if isinstance(value, torch.Tensor):
        plain = value.layout == torch.strided and not value.is_nested
        return [*value.shape, *value.stride(), value.storage_offset()] if plain else []
    return [value] if isinstance(value, int | torch.SymInt) else []


def made_symbolic(declared: Input, dims: list[Dim], sizes: dict[str, int]) -> Input:
    if not isinstance(declared, Tensor):
        return Size(str(dims[0])) if len(dims) == 1 else declared
    rank = len(declared.shape)
    real = [
        *declared.shape,
        *(declared.stride or dense_strides([int(n) for n in declared.shape])),
        declared.offset,
    ]
    if len(dims) != len(real):
        return declared
    # The graph may have changed the traced tensor's shape in place, so each expression is checked.
    merged = [dim if evaluate(dim, sizes) == size else size for dim, size in zip(dims, real, strict=True)]
    stride = declared.stride and tuple(merged[rank:-1])
    return replace(declared, shape=tuple(merged[:rank]), stride=stride, offset=merged[-1])


def _random_state(states: dict[str, torch.Tensor], blobs: Blobs) -> dict[str, str]:
    return {
        device: save_storage(state.untyped_storage(), blobs).pieces[0] for device, state in states.items()
    }


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
