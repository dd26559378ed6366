"""What each name held in an eager run, as plain data. The bytes are in the blob store."""

from dataclasses import dataclass, field
from typing import Any

from torch_repro._case.inputs import Input, Storage, Symbol, Tensor


@dataclass(frozen=True)
class TracedTensor:
    """A tensor with a storage of its own, unlike a wrapper subclass. Tensors that alias have the same `memory`."""

    layout: Tensor
    memory: int


@dataclass(frozen=True)
class Wrapped:
    """A wrapper subclass. The last declaration is the tensor, and the others are its parts."""

    declarations: dict[str, Input]


@dataclass(frozen=True)
class Plain:
    """A value that can be written as an argument, such as a number. A dynamic size also has a `symbol`."""

    value: Any
    symbol: str | None = None


@dataclass(frozen=True)
class Opaque:
    """A value that only its node can make, such as the handle of an autocast region."""


Value = TracedTensor | Wrapped | Plain | Opaque | tuple["Value", ...]


@dataclass(frozen=True)
class Contents:
    """The least and greatest value of an input tensor, and all its `values` if they are few."""

    low: Any
    high: Any
    values: Any = None


@dataclass(frozen=True)
class Trace:
    """The record of one eager run of a graph.

    `history` has, for each memory, its bytes from each position in the graph on. `writes` has the memories that each
    node wrote to.
    """

    values: dict[str, Value] = field(default_factory=dict)
    history: dict[int, list[tuple[int, Storage]]] = field(default_factory=dict)
    writes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    symbols: dict[str, Symbol] = field(default_factory=dict)
    contents: dict[str, Contents] = field(default_factory=dict)
    is_random: bool = False

    def bytes_before(self, memory: int, position: int) -> Storage:
        return [storage for since, storage in self.history[memory] if since < position][-1]

    def parts(self, name: str) -> list[Value]:
        return _parts(self.values.get(name, Opaque()))

    def memories(self, name: str) -> set[int]:
        return {part.memory for part in self.parts(name) if isinstance(part, TracedTensor)}

    def has_tensor(self, name: str) -> bool:
        return any(isinstance(part, TracedTensor | Wrapped) for part in self.parts(name))

    def is_opaque(self, name: str) -> bool:
        return any(isinstance(part, Opaque) for part in self.parts(name))


def _parts(value: Value) -> list[Value]:
    return [part for item in value for part in _parts(item)] if isinstance(value, tuple) else [value]
