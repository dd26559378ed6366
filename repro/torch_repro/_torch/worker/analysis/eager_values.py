"""Runs a graph in eager with a callback at each point of interest, and stores the values on disk."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch

from torch_repro._analyze.points import Point
from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._case.graph import Function
from torch_repro._case.inputs import Input
from torch_repro._failures.phases import EAGER
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import NODE_NAME, Loaded, Transform
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import save_values
from torch_repro._torch.worker import state
from torch_repro._torch.worker.effects import Eager
from torch_repro._torch.worker.tracker import tracker

# Called with the value at a point. It may return a replacement, which the rest of the graph then uses.
Visit = Callable[[Point, torch.Tensor], torch.Tensor | None]


class ValueStore:
    """Maps keys to tensors that are kept in the blob store, where equal ones take the space of one."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._declared: dict[Hashable, dict[str, Input]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._declared

    def __setitem__(self, key: Hashable, tensor: torch.Tensor) -> None:
        dense = tensor.detach().clone(memory_format=torch.contiguous_format)
        self._declared[key] = save_values({"value": dense}, self._blobs, Namer(["value"]), ObjectNames())

    def __getitem__(self, key: Hashable) -> torch.Tensor:
        holder = Case(Function("graph", (), (), ()), self._declared[key])
        value: torch.Tensor = Loaded(holder, self._blobs).inputs()["value"]
        return value

    def same(self, one: Hashable, other: Hashable) -> bool:
        """Says whether two stored tensors are bitwise equal, without reading either."""
        return self._declared[one] == self._declared[other]


def watch(
    case: Case, blobs: Blobs, points: Sequence[Point], visit: Visit, transform: Transform | None = None
) -> list[bytes]:
    """Runs the case in eager, calls `visit` at each point, and returns the random generators' final states.

    Only the values that are still alive stay in memory.
    """
    # Autograd would keep every activation, and forbid the writes with which a value is replaced.
    plain = {name: replace(tensor, requires_grad=False) for name, tensor in case.tensors.items()}
    loaded = Loaded(case.with_inputs(plain).with_state(grad_mode="no_grad"), blobs)
    tracker.enter(EAGER)
    inputs = loaded.inputs(transform=transform)
    state.seed(loaded)
    with state.calling(loaded):
        _Watcher(loaded, inputs, points, visit).run(*(inputs[name] for name in case.graph.params))
    return state.generator_states()


class _Watcher(Eager):
    def __init__(self, loaded: Loaded, inputs: dict[str, Any], points: Sequence[Point], visit: Visit) -> None:
        super().__init__(loaded.module(inputs, eager=True))
        self._visit, self._held = visit, dict(inputs)
        self._points: dict[str, list[Point]] = {}
        for point in points:
            self._points.setdefault(point.node, []).append(point)
        self._last_look = {point.holder: point.node for point in points}

    def run_node(self, n: torch.fx.Node) -> Any:
        value, name = super().run_node(n), n.meta.get(NODE_NAME, "")
        if name in self._last_look:
            self._held[name] = value
        for point in self._points.get(name, ()):
            last = self._last_look[point.holder] == name
            tensor = (self._held.pop(point.holder) if last else self._held[point.holder]).detach()
            other = self._visit(point, tensor)
            if other is None or other.shape != tensor.shape:
                continue
            if point.is_view and not point.copied:
                # Its base may be right, and has other readers.
                value = torch.empty_like(tensor).copy_(other)
            elif not any(
                step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
            ):
                tensor.copy_(other)
        return value
