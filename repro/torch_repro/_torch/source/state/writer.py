"""What the writing of every kind of object shares: the statements so far, and each object's variable."""

import abc
import functools
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from torch_repro._store.blobs import Blobs
from torch_repro._torch.source.definitions import Definitions
from torch_repro._torch.source.saved_tensors import TensorWriter

SMALL = (bool, int, float, types.NoneType)


@dataclass
class Variable:
    """An object that has a variable in the case, as the calls so far have left it.

    content: the code for what it holds besides attributes.
    slots: the code for each attribute or item that is assigned, by the assignment's target.
    """

    name: str
    is_for: Callable[[Any], bool]
    content: str = ""
    slots: dict[str, str] = field(default_factory=dict)
    is_made: bool = False


Variables = dict[int, Variable]


def copy_of(variables: Variables) -> Variables:
    return {key: replace(variable, slots=dict(variable.slots)) for key, variable in variables.items()}


class Writer(abc.ABC):
    """Writes one call's state into `lines`, and brings `variables` up to date with it."""

    def __init__(self, definitions: Definitions, variables: Variables, blobs: Blobs) -> None:
        self.lines: list[str] = []
        self.definitions, self.namespace, self.variables = definitions, definitions.namespace, variables
        self.tensors = TensorWriter(blobs)
        # The code for each object so far. The objects are kept, so that no id is reused during this call's walk.
        self.seen: dict[int, tuple[Any, str]] = {}
        # Attributes that are written only once some copied code mentions their name.
        self.unmentioned: list[tuple[str, Callable[[], None]]] = []
        self.parameters: list[tuple[Variable, torch.Tensor]] = []
        self.has_optimizer = False
        # The code for each closure's cell so far, and whether some function assigns to it.
        self.cells: dict[int, tuple[str, bool]] = {}

    @abc.abstractmethod
    def code_for(self, value: Any, hint: str) -> str:
        """Returns an expression for a value. `hint` suggests a name for its variable."""

    def assign(self, owner: Variable, target: str, value: Any, hint: str) -> None:
        if owner.slots.get(target) != (code := self.code_for(value, hint)):
            owner.slots[target] = code
            self.lines.append(f"{target} = {code}")

    def variable(self, value: Any, hint: str) -> Variable:
        variable = self.variables.get(id(value))
        if not variable or not variable.is_for(value):
            name = self.namespace.new_name(hint.strip("_").lower()[:30])
            variable = self.variables[id(value)] = Variable(name, _recognizer(value))
        self.seen[id(value)] = (value, variable.name)
        return variable

    def make(self, variable: Variable, code: str, content: str) -> None:
        self.lines.append(f"{variable.name} = {code}")
        variable.is_made, variable.content, variable.slots = True, content, {}

    def call(self, function: Any, *args: Any, **kwargs: Any) -> str:
        parts = [self.code_for(item, "item") for item in args]
        parts += [f"{name}={self.code_for(item, name)}" for name, item in kwargs.items()]
        return f"{self.code_for(function, 'function')}({', '.join(parts)})"

    def write_definitions(self) -> None:
        """Copies the code that has become necessary, and writes the attributes of its classes."""
        while self.definitions.finish():
            pass
        owner = self.variables.setdefault(0, Variable("", bool, is_made=True))
        for path, (cls, name) in list(self.definitions.uses.attributes.items()):
            if id(path) not in self.seen and name in vars(cls):
                self.seen[id(path)] = (path, path)
                self.assign(owner, path, vars(cls)[name], name)

    def close(self) -> None:
        """Lets go of the program's objects at once. They would otherwise live until the next garbage collection."""
        self.seen, self.unmentioned, self.parameters = {}, [], []


def _recognizer(value: Any) -> Callable[[Any], bool]:
    """Tells an object from a later one with the same id, without keeping it alive. For a list, the type must do."""
    try:
        reference = weakref.ref(value)
    except TypeError:
        return functools.partial(lambda kind, other: type(other) is kind, type(value))
    return lambda other: reference() is other
