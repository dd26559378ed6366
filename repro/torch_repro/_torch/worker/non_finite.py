"""Finds the operation at which a NaN or an infinity first arises in eager, in the forward or the backward pass.

Each such value is followed from the operation that makes it to those that pass it on. So one that is dropped on the
way, as the -inf of an attention mask is, is never blamed.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_repro._case.graph import Function, Node
from torch_repro._case.regions import Inlined
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.phases import EAGER
from torch_repro._replay.tasks import NonFiniteKind, NonFiniteOrigin, NonFiniteValue
from torch_repro._torch.case.load import NODE_NAME, Loaded
from torch_repro._torch.case.non_finite import non_finite_in
from torch_repro._torch.compat import tensors
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.effects import Eager
from torch_repro._torch.worker.tracker import tracker


@dataclass(frozen=True)
class _Origin:
    """Where a value arose. `cause` is the origin of an infinity that this operation turned into a NaN."""

    kind: NonFiniteKind
    place: str
    source: str = ""
    cause: "_Origin | None" = None


def find_origin(serialized: SerializedCase, value: NonFiniteValue) -> NonFiniteOrigin | None:
    loaded = state.load(serialized)
    loaded = Loaded(Inlined.of(loaded.case).case, loaded.blobs)
    origin = None
    with state.configured(loaded), tracker.during(EAGER), machine.tolerating_errors():
        origin = _Follower(loaded, value).origin()
    if not origin:
        return None
    sentence = f"It is first seen in {origin.place}"
    if origin.cause:
        sentence += f", and comes from {origin.cause.kind} in {origin.cause.place}"
    return NonFiniteOrigin(origin.source, f"{sentence}.")


class _Follower(Eager):
    def __init__(self, loaded: Loaded, value: NonFiniteValue) -> None:
        self._loaded, self._value, self._inputs = loaded, value, loaded.inputs()
        super().__init__(loaded.module(self._inputs, eager=True))
        self._nodes = {node.name: node for node in loaded.case.graph.nodes}
        self._given = {name: self._inputs[name] for name in loaded.case.given}
        # The keys are storages in the forward pass, and autograd nodes in the backward pass.
        self._origins: dict[tuple[Hashable, NonFiniteKind], _Origin] = {}
        self._input_nodes = [
            torch.autograd.graph.get_gradient_edge(tensor).node
            for tensor in self._given.values()
            if tensor.requires_grad
        ]
        self._hooked = set(self._input_nodes)
        for name, tensor in self._given.items():
            for kind in non_finite_in([tensor]).values():
                self._origins[_memory(tensor), kind] = _Origin(kind, f"the graph's input `{name}`")

    def origin(self) -> _Origin | None:
        case, wanted = self._loaded.case, self._value
        versions = {name: tensors.version(tensor) for name, tensor in self._given.items()}
        state.seed(self._loaded)
        with state.calling(self._loaded, inference=False):
            outputs = tensors.flatten(self.run(*(self._inputs[name] for name in case.graph.params)))
        if wanted.output_gradients:
            self._backward(outputs, wanted.output_gradients)
            found = (self._origins.get((node, wanted.kind)) for node in self._input_nodes)
            return next(filter(None, found), None)
        written = [
            tensor for name, tensor in self._given.items() if tensors.version(tensor) != versions[name]
        ]
        return self._origins_of(written if wanted.output is None else [outputs[wanted.output]]).get(
            wanted.kind
        )

    def _backward(self, outputs: list[Any], declared: dict[str, Any]) -> None:
        holder = replace(self._loaded.case, graph=Function("graph", (), (), ()), inputs=declared)
        gradients = Loaded(holder, self._loaded.blobs).inputs()["gradients"]
        pairs = [pair for pair in zip(outputs, gradients, strict=False) if pair[1] is not None]
        torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])

    def run_node(self, n: torch.fx.Node) -> Any:
        if NODE_NAME not in n.meta:
            return super().run_node(n)
        node = self._nodes[n.meta[NODE_NAME]]
        operands = tensors.tensors_in(self.fetch_args_kwargs_from_env(n))
        incoming, versions = self._origins_of(operands), list(map(tensors.version, operands))
        result = super().run_node(n)
        written = [
            item for item, before in zip(operands, versions, strict=True) if tensors.version(item) != before
        ]
        made = [*tensors.tensors_in(result), *written]
        for position, kind in non_finite_in(made).items():
            self._origins[_memory(made[position]), kind] = _passed_on(kind, incoming, node, "")
        if self._value.output_gradients:
            self._hook_new_nodes(made, node)
        return result

    def _origins_of(self, values: Sequence[Any]) -> dict[NonFiniteKind, _Origin]:
        keys = [(_memory(values[position]), kind) for position, kind in non_finite_in(values).items()]
        return {key[1]: self._origins[key] for key in reversed(keys) if key in self._origins}

    def _hook_new_nodes(self, made: list[torch.Tensor], node: Node) -> None:
        pending: list[Any] = [tensor.grad_fn for tensor in made]
        while pending:
            if (function := pending.pop()) is not None and function not in self._hooked:
                self._hooked.add(function)
                function.register_hook(functools.partial(self._differentiated, function, node))
                pending += [following for following, _ in function.next_functions]

    def _differentiated(
        self, function: Any, node: Node, computed: Sequence[Any], given: Sequence[Any]
    ) -> None:
        keys = [(function, kind) for kind in non_finite_in(given).values()]
        incoming = {key[1]: self._origins[key] for key in keys if key in self._origins}
        for position, kind in non_finite_in(computed).items():
            origin = _passed_on(kind, incoming, node, "the gradient of ")
            self._origins.setdefault((function.next_functions[position][0], kind), origin)


def _passed_on(
    kind: NonFiniteKind, incoming: dict[NonFiniteKind, _Origin], node: Node, prefix: str
) -> _Origin:
    """Returns the origin of an operation's non-finite result, given those of its operands."""
    place = f"{prefix}`{node.op}`" + (f" at {node.source}" if node.source else "")
    return incoming.get(kind) or _Origin(kind, place, node.source, incoming.get("an infinity"))


def _memory(tensor: torch.Tensor) -> int:
    return tensors.storage_identity(tensor) if tensors.has_memory(tensor) else id(tensor)
