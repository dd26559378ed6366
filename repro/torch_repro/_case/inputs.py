"""What `inputs(make)` declares, as plain data."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch_repro._case.graph import variables

# A size, or a Python expression over symbols.
Dim = int | str

_IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?![\w.(])")
_WORDS = {"and", "or", "not", "if", "else", "True", "False"}


@dataclass(frozen=True)
class Symbol:
    """A dynamic size. The graph is compiled when it is `hint`, and called when it is `value`."""

    value: int
    hint: int | None = None
    low: int | None = None
    high: int | None = None
    unbacked: bool | None = None


@dataclass(frozen=True)
class Storage:
    pieces: tuple[str, ...]
    nbytes: int


@dataclass(frozen=True)
class Stored:
    storage: str


@dataclass(frozen=True)
class ViewOf:
    base: str


@dataclass(frozen=True)
class Randn:
    seed: int


@dataclass(frozen=True)
class Randint:
    low: int
    high: int
    seed: int


@dataclass(frozen=True)
class Full:
    value: Any


@dataclass(frozen=True)
class Literal:
    values: Any


@dataclass(frozen=True)
class Wrapper:
    """The data of a wrapper tensor subclass, as `__tensor_flatten__` takes it apart."""

    cls: Any
    inner: dict[str, Any]
    context: Any


Data = Stored | ViewOf | Randn | Randint | Full | Literal | Wrapper


@dataclass(frozen=True)
class Tensor:
    """The declaration of a tensor. `stride` is None when it is contiguous. `role` is "", "parameter" or "buffer"."""

    data: Data
    shape: tuple[Dim, ...]
    dtype: str = "float32"
    stride: tuple[Dim, ...] | None = None
    offset: Dim = 0
    device: str = "cpu"
    requires_grad: bool = False
    leaf: bool = True
    role: str = ""
    neg: bool = False
    conj: bool = False

    @property
    def dims(self) -> tuple[Dim, ...]:
        return (*self.shape, *(self.stride or ()), self.offset)

    @property
    def item_bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return max(int(bits[0]) // 8, 1) if bits else 1

    @property
    def is_floating(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


@dataclass(frozen=True)
class Size:
    """A SymInt input that is an expression over symbols."""

    expression: str


@dataclass(frozen=True)
class Constant:
    value: Any


Input = Symbol | Storage | Tensor | Size | Constant


def needs(declared: Input) -> list[str]:
    """Returns the names of the earlier declarations that this one is made from."""
    match declared:
        case Size(expression):
            return symbols_in(expression)
        case Constant(value):
            return variables(value)
        case Tensor(data=Stored(name) | ViewOf(name)):
            return [*symbols_in(*declared.dims), name]
        case Tensor(data=Wrapper(inner=inner)):
            return [*symbols_in(*declared.dims), *variables(inner)]
        case Tensor():
            return symbols_in(*declared.dims)
    return []


def symbols_in(*dims: Dim) -> list[str]:
    names = (name for dim in dims if isinstance(dim, str) for name in _IDENTIFIER.findall(dim))
    return [name for name in dict.fromkeys(names) if name not in _WORDS]


def rewrite_symbols(dim: Dim, replacements: Mapping[str, object]) -> Dim:
    """Renames symbols or fixes them at a number. What has no symbol left becomes a number."""
    if isinstance(dim, int):
        return dim
    text = _IDENTIFIER.sub(lambda found: str(replacements.get(found[0], found[0])), dim)
    return text if symbols_in(text) else int(evaluate(text, {}))


def evaluate(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    """Computes a size from the values of its symbols, which may be ints or SymInts."""
    return dim if isinstance(dim, int) else eval(dim, {"math": math}, dict(sizes))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Returns the strides of a dense, non-overlapping layout. `order` lists the dimensions from the outermost."""
    strides, step = [0] * len(shape), 1
    for dimension in reversed(range(len(shape)) if order is None else order):
        strides[dimension] = step
        step *= max(shape[dimension], 1)
    return tuple(strides)


def extent(shape: Sequence[int], stride: Sequence[int], offset: int) -> int:
    """Returns how many elements a storage needs to hold this view."""
    return (
        0 if 0 in shape else offset + 1 + sum((n - 1) * step for n, step in zip(shape, stride, strict=True))
    )
