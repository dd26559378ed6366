"""Names the objects that a graph holds, and notes what a replay must import or define."""

import builtins
import dataclasses
import enum
import functools
import math
import operator
import sys
import types
from typing import Any

import torch

from torch_repro._case.graph import Build, Ref
from torch_repro._case.printer import expression
from torch_repro._torch.case.user_code import UnsavableError, UserCode
from torch_repro._torch.compat import groups, ops

_LITERALS = (bool, int, float, complex, str, bytes, type(None), type(...))
_PUBLIC = (
    ("operator.", operator),
    ("torch.", torch),
    ("torch.nn.functional.", torch.nn.functional),
    ("torch.linalg.", torch.linalg),
    ("torch.fft.", torch.fft),
    ("torch.special.", torch.special),
    ("torch.Tensor.", torch.Tensor),
    ("math.", math),
    ("", builtins),
)


class ObjectNames:
    def __init__(self) -> None:
        self.code = UserCode(lambda value: expression(self.argument(value)))
        self.process_groups: dict[str, int] = {}
        self.notes: list[str] = []
        self._operators: set[str] = set()

    def argument(self, value: Any) -> Any:
        """Turns a value into plain data. Raises UnsavableError if it can be neither imported nor rebuilt."""
        if type(value) in _LITERALS:
            return value
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return Ref(str(value))
        if isinstance(value, torch.device):
            return Build("torch.device", (str(value),))
        if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
            return Ref(f"{self.path(type(value))}.{value.name}")
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return Build(self.path(type(value)), tuple(map(self.argument, value)))
        if isinstance(value, tuple | list):
            items = [self.argument(item) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, dict):
            return {self.argument(key): self.argument(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*self.argument((value.start, value.stop, value.step)))
        if isinstance(value, set | frozenset):
            return Build(type(value).__name__, (sorted(map(self.argument, value), key=repr),))
        if isinstance(value, functools.partial):
            arguments = self.argument((value.func, *value.args))
            return Build(self.path(functools.partial), arguments, self.argument(value.keywords))
        if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
            return value.item()
        if name := groups.name_of_group(value):
            self.note_group(name)
            return Build("v1.process_group", (name,))
        return self._object(value)

    def _object(self, value: Any) -> Any:
        try:
            return Ref(self.path(value))
        except UnsavableError:
            plain = hasattr(value, "__dict__") and not isinstance(
                value, torch.Tensor | torch.nn.Module | type
            )
            if not plain or isinstance(value, types.FunctionType | types.MethodType | types.ModuleType):
                raise
        cls = self.path(type(value))
        try:
            if dataclasses.is_dataclass(value) and cls.rpartition(".")[2][0].isupper():
                fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
                return Build(cls, (), self.argument(fields))
            return Build("v1.instance", (Ref(cls), self.argument(vars(value))))
        except RecursionError:
            raise UnsavableError(
                f"an instance of {cls} refers to itself",
                "Remove the reference cycle, or assign the object to a global variable in the module of its class",
            ) from None

    def setting(self, value: Any) -> Any:
        """Returns a setting's value as repro.yaml holds it: plain data, or a Python expression."""
        return value if _is_plain(value) else {"python": expression(self.argument(value))}

    def path(self, target: Any) -> str:
        if path := ops.operator_path(target):
            self._note_operator(path, target)
            return path
        if wrapper := ops.numpy_wrapper(target):
            return self.code.define(*wrapper)
        if isinstance(target, types.ModuleType):
            return self.code.module(target.__name__)
        name = getattr(target, "__name__", "")
        for prefix, owner in _PUBLIC:
            for spelling in (name, name.partition("_")[2]):
                if spelling and spelling in dir(owner) and getattr(owner, spelling) is target:
                    return prefix + spelling
        if isinstance(target, types.MethodType) or isinstance(getattr(target, "__self__", None), type):
            return f"{self.path(target.__self__)}.{name}"
        return self.code.name_of(target)

    def note_group(self, name: str) -> None:
        if size := groups.group_size(name):
            self.process_groups[name] = size

    def _note_operator(self, path: str, target: Any) -> None:
        if path in self._operators:
            return
        self._operators.add(path)
        qualified = ops.qualified_name(path)
        modules = ops.registering_modules(qualified) if qualified else set()
        if path.startswith("torch.ops.higher_order.") and not type(target).__module__.startswith("torch._"):
            modules.add(type(target).__module__)
        if "c10d_functional" in path:
            modules = {"torch.distributed._functional_collectives"}
        for module in sorted(modules & sys.modules.keys()):
            self.code.registration(module, qualified or path)
        if qualified and not modules and (libraries := ops.loaded_libraries()):
            names = ", ".join(library.rpartition("/")[2] for library in libraries)
            self.notes.append(
                f"{qualified} may come from {names}: import the module that loads that library at the top of repro.py."
            )


def _is_plain(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return set(value) != {"python"} and all(type(k) is str and _is_plain(v) for k, v in value.items())
    return type(value) in (bool, int, float, str, type(None))
