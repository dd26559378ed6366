"""Straight-line code as plain data.

An *argument* is a literal, a tuple, list, dict or slice of arguments, a `Var`, a `Ref` or a `Build`.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

GETITEM = "operator.getitem"
SETITEM = "operator.setitem"


@dataclass(frozen=True)
class Var:
    """A parameter, an earlier result, an attribute or a subgraph."""

    name: str


@dataclass(frozen=True)
class Ref:
    """Something that has a dotted name, such as `torch.float32`."""

    path: str


@dataclass(frozen=True)
class Build:
    """A constant that is made by a call, such as `torch.device("cpu")`."""

    callee: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Node:
    """One call, like an FX node. A target that starts with a dot is a method of the first argument.

    `source` is the user's `file:line`, which lies in `function`. `module` is the path of the running module.
    """

    name: str
    target: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    source: str = ""
    module: str = ""
    function: str = ""

    @property
    def op(self) -> str:
        """The short name of the target, such as `add` for both `torch.add` and `torch.ops.aten.add.Tensor`."""
        parts = self.target.split(".")
        return parts[3] if self.target.startswith("torch.ops.") and len(parts) > 3 else parts[-1]

    @property
    def operands(self) -> list[str]:
        return variables((self.args, self.kwargs))

    def map(self, change: Callable[[Any], Any]) -> "Node":
        return replace(self, args=map_leaves(self.args, change), kwargs=map_leaves(self.kwargs, change))


@dataclass(frozen=True)
class Function:
    name: str
    params: tuple[str, ...]
    nodes: tuple[Node, ...]
    result: Any

    @functools.cached_property
    def used(self) -> tuple[str, ...]:
        """Every name that is read, in order of first use. It is cached, as callers ask for each of many inputs."""
        return tuple(variables([[(node.args, node.kwargs) for node in self.nodes], self.result]))

    @functools.cached_property
    def node_names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.nodes)

    @property
    def free(self) -> list[str]:
        """The names that the function reads but does not define: attributes and subgraphs."""
        bound = {*self.params, *(node.name for node in self.nodes)}
        return [name for name in self.used if name not in bound]

    def map(self, change: Callable[[Any], Any]) -> "Function":
        nodes = tuple(node.map(change) for node in self.nodes)
        return replace(self, nodes=nodes, result=map_leaves(self.result, change))


def map_leaves(argument: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(argument, tuple):
        return tuple(map_leaves(item, change) for item in argument)
    if isinstance(argument, list):
        return [map_leaves(item, change) for item in argument]
    if isinstance(argument, dict):
        return {key: map_leaves(item, change) for key, item in argument.items()}
    if isinstance(argument, slice):
        return slice(*map_leaves((argument.start, argument.stop, argument.step), change))
    if isinstance(argument, Build):
        args, kwargs = map_leaves((argument.args, argument.kwargs), change)
        return change(Build(argument.callee, args, kwargs))
    return change(argument)


def leaves(argument: Any) -> Iterator[Any]:
    found: list[Any] = []
    map_leaves(argument, found.append)
    return iter(found)


def variables(argument: Any) -> list[str]:
    return list(dict.fromkeys(leaf.name for leaf in leaves(argument) if isinstance(leaf, Var)))


def paths(argument: Any) -> list[str]:
    """Returns the dotted names that an argument refers to, such as `torch.float32`."""
    named = (leaf for leaf in leaves(argument) if isinstance(leaf, Ref | Build))
    return [leaf.path if isinstance(leaf, Ref) else leaf.callee for leaf in named]


def substitution(values: dict[str, Any]) -> Callable[[Any], Any]:
    """Returns a function for `map` that replaces each named variable with its argument in `values`."""
    return lambda leaf: values.get(leaf.name, leaf) if isinstance(leaf, Var) else leaf
