"""Chooses how each object is written, or gives it a stand-in."""

import sys
import types
from typing import Any

import torch

from torch_repro._source.case import STAND_IN
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import compiled_calls
from torch_repro._torch.source.library import library_name
from torch_repro._torch.source.state.closures import write_closure
from torch_repro._torch.source.state.containers import (
    CONTAINERS,
    empty,
    write_container,
)
from torch_repro._torch.source.state.instances import blank, write_instance
from torch_repro._torch.source.state.native import immutable, write_native
from torch_repro._torch.source.state.tensor_variables import write_tensor
from torch_repro._torch.source.state.writer import Writer

_MOST_ITEMS, _MOST_OBJECTS = 20_000, 100_000


class TooMuchState(Exception):
    pass


def is_triton_kernel(value: Any) -> bool:
    """Says whether this is the result of `triton.jit`, `triton.autotune` or `triton.heuristics`."""
    jit = sys.modules.get("triton.runtime.jit")
    return jit is not None and issubclass(type(value), jit.KernelInterface)


class StateWriter(Writer):
    def code_for(self, value: Any, hint: str) -> str:
        value = compiled_calls.uncompiled(value)
        if id(value) in self.seen:
            return self._made(value)
        if len(self.seen) > _MOST_OBJECTS:
            raise TooMuchState(f"its state has more than {_MOST_OBJECTS:,} objects")
        if type(value) is str:
            self.definitions.mention(value)
        try:
            return self.definitions.usable_path(value) or self._object(value, hint)
        except UnsavableError as error:
            self.variables.pop(id(value), None)
            self.seen[id(value)] = (value, f"{STAND_IN}({f'`{hint}`, as {error}'!r})")
            return self.seen[id(value)][1]

    def finish(self) -> bool:
        """Writes the attributes that copied code has mentioned by now, and says whether there were any."""
        ready = [write for name, write in self.unmentioned if self.definitions.is_mentioned(name)]
        self.unmentioned = [item for item in self.unmentioned if not self.definitions.is_mentioned(item[0])]
        for write in ready:
            write()
        # Gradients are as large as the model, and little but an optimizer reads them.
        while self.parameters and self.has_optimizer:
            variable, tensor = self.parameters.pop()
            target = f"{variable.name}.grad"
            if tensor.grad is not None or target in variable.slots:
                self.assign(variable, target, tensor.grad, "gradient")
        return bool(ready)

    def _made(self, value: Any) -> str:
        """Returns the name of an object that is met again. A container that holds itself is made empty first."""
        variable = self.variables.get(id(value))
        if variable and not variable.is_made:
            if type(value) not in CONTAINERS:
                raise UnsavableError(f"a {type(value).__name__} refers to itself")
            self.make(variable, empty(self, value), "")
        return self.seen[id(value)][1]

    def _object(self, value: Any, hint: str) -> str:
        kind = type(value)
        if isinstance(value, (*CONTAINERS, tuple, frozenset)) and len(value) > _MOST_ITEMS:
            raise UnsavableError(f"it has more than {_MOST_ITEMS:,} items")
        if is_triton_kernel(value):
            raise UnsavableError("it is a Triton kernel, and compiling one starts other processes")
        if code := immutable(self, value, hint):
            return code
        # Searching a library takes time, which is not spent on each of a model's many parts.
        may_be_librarys = "<locals>" in kind.__qualname__ or not isinstance(
            value, (*CONTAINERS, torch.Tensor, torch.nn.Module)
        )
        if may_be_librarys and (found := library_name(value)):
            return self.namespace.imported(found)
        variable = self.variable(value, hint)
        if isinstance(value, torch.Tensor):
            write_tensor(self, variable, value)
        elif isinstance(value, types.FunctionType):
            write_closure(self, variable, value)
        elif kind in CONTAINERS:
            write_container(self, variable, value)
        elif isinstance(value, torch.utils.data.Dataset | torch.utils.data.DataLoader) or hasattr(
            kind, "__del__"
        ):
            raise UnsavableError(f"a {kind.__name__} holds data or resources outside the process")
        elif made := blank(self, value):
            write_instance(self, variable, value, made)
        else:
            write_native(self, variable, value)
        return variable.name
