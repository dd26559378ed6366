"""Writes the statements that rebuild the objects of one call.

Dynamo's guards go by identity, and a stale guard shows only when an object changes between calls. So an object keeps
its variable from one call to the next, and a later call's statements only make the changes.
"""

import collections
import contextlib
import copyreg
import functools
import keyword
import logging
import pathlib
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from torch_repro._source.case import STAND_IN
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import compiled_calls, tensors
from torch_repro._torch.source.definitions import Definitions, is_read_by_library, is_written_in_python
from torch_repro._torch.source.library import library_name
from torch_repro._torch.source.saved_tensors import LARGE_BYTES, TensorWriter

_MOST_ITEMS, _MOST_OBJECTS = 20_000, 100_000
_CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)
_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
_DIGEST = re.compile(r"[0-9a-f]{64}")
_SMALL = (bool, int, float, types.NoneType)


class TooMuchState(Exception):
    pass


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


class StateWriter:
    """Writes one call's state into `lines`, and brings `variables` up to date with it."""

    def __init__(self, definitions: Definitions, variables: Variables, blobs: Blobs) -> None:
        self.lines: list[str] = []
        self._definitions, self._namespace, self._variables = definitions, definitions.namespace, variables
        self._tensors = TensorWriter(blobs)
        # The objects are kept, so that no id is reused during this call's walk.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._unmentioned: list[tuple[str, Callable[[], None]]] = []
        self._parameters: list[tuple[Variable, torch.Tensor]] = []
        self._has_optimizer = False

    def code_for(self, value: Any, hint: str) -> str:
        """Returns an expression for a value. `hint` suggests a name for its variable."""
        value = compiled_calls.uncompiled(value)
        if id(value) in self._seen:
            return self._made(value)
        if len(self._seen) > _MOST_OBJECTS:
            raise TooMuchState(f"its state has more than {_MOST_OBJECTS:,} objects")
        if type(value) is str:
            self._definitions.mention(value)
        try:
            return self._definitions.usable_path(value) or self._object(value, hint)
        except UnsavableError as error:
            self._variables.pop(id(value), None)
            self._seen[id(value)] = (value, f"{STAND_IN}({f'`{hint}`, as {error}'!r})")
            return self._seen[id(value)][1]

    def assign(self, owner: Variable, target: str, value: Any, hint: str) -> None:
        if owner.slots.get(target) != (code := self.code_for(value, hint)):
            owner.slots[target] = code
            self.lines.append(f"{target} = {code}")

    def finish(self) -> bool:
        """Writes the attributes that copied code has mentioned by now, and says whether there were any."""
        ready = [write for name, write in self._unmentioned if self._definitions.is_mentioned(name)]
        self._unmentioned = [
            item for item in self._unmentioned if not self._definitions.is_mentioned(item[0])
        ]
        for write in ready:
            write()
        # Gradients are as large as the model, and little but an optimizer reads them.
        while self._parameters and self._has_optimizer:
            variable, tensor = self._parameters.pop()
            target = f"{variable.name}.grad"
            if tensor.grad is not None or target in variable.slots:
                self.assign(variable, target, tensor.grad, "gradient")
        return bool(ready)

    def close(self) -> None:
        """Lets go of the program's objects at once. They would otherwise live until the next garbage collection."""
        self._seen, self._unmentioned, self._parameters = {}, [], []

    def function_state(self, variable: Variable, function: types.FunctionType) -> None:
        """Writes what a `def` does not give a function: its attributes, and defaults that are not literals."""
        for name in ("__defaults__", "__kwdefaults__"):
            value = getattr(function, name) or ()
            if not all(map(self._namespace.literal, value.values() if isinstance(value, dict) else value)):
                self.assign(variable, f"{variable.name}.{name}", value, "defaults")
        for name, value in vars(function).items():
            if name.isidentifier() and not compiled_calls.is_dynamos_attribute(name):
                self.assign(variable, f"{variable.name}.{name}", value, name)

    def _made(self, value: Any) -> str:
        """Returns the name of an object that is met again. A container that holds itself is made empty first."""
        variable = self._variables.get(id(value))
        if variable and not variable.is_made:
            if type(value) not in _CONTAINERS:
                raise UnsavableError(f"a {type(value).__name__} refers to itself")
            self._make(variable, self._empty(value), "")
        return self._seen[id(value)][1]

    def _variable(self, value: Any, hint: str) -> Variable:
        variable = self._variables.get(id(value))
        if not variable or not variable.is_for(value):
            name = self._namespace.new_name(hint.strip("_").lower()[:30])
            variable = self._variables[id(value)] = Variable(name, _recognizer(value))
        self._seen[id(value)] = (value, variable.name)
        return variable

    def _make(self, variable: Variable, code: str, content: str) -> None:
        self.lines.append(f"{variable.name} = {code}")
        variable.is_made, variable.content, variable.slots = True, content, {}

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> str:
        parts = [self.code_for(item, "item") for item in args]
        parts += [f"{name}={self.code_for(item, name)}" for name, item in kwargs.items()]
        return f"{self.code_for(function, 'function')}({', '.join(parts)})"

    def _object(self, value: Any, hint: str) -> str:
        kind = type(value)
        if isinstance(value, (*_CONTAINERS, tuple, frozenset)) and len(value) > _MOST_ITEMS:
            raise UnsavableError(f"it has more than {_MOST_ITEMS:,} items")
        if code := self._immutable(value, hint):
            return code
        # Searching a library takes time, which is not spent on each of a model's many parts.
        may_be_librarys = "<locals>" in kind.__qualname__ or not isinstance(
            value, (*_CONTAINERS, torch.Tensor, torch.nn.Module)
        )
        if may_be_librarys and (found := library_name(value)):
            return self._namespace.imported(found)
        variable = self._variable(value, hint)
        if isinstance(value, torch.Tensor):
            self._tensor(variable, value)
        elif isinstance(value, types.FunctionType):
            self._closure(variable, value)
        elif kind in _CONTAINERS:
            self._container(variable, value)
        elif isinstance(value, torch.utils.data.Dataset | torch.utils.data.DataLoader) or hasattr(
            kind, "__del__"
        ):
            raise UnsavableError(f"a {kind.__name__} holds data or resources outside the process")
        elif made := self._blank(value):
            self._instance(variable, value, made)
        else:
            self._rebuilt(variable, value)
        return variable.name

    def _immutable(self, value: Any, hint: str) -> str | None:
        """Returns the code for an object whose identity does not matter, and which needs no variable."""
        kind = type(value)
        if kind in (tuple, frozenset):
            items = "".join(f"{item}, " for item in self._items(value, hint))
            return f"({items})" if kind is tuple else f"frozenset([{items}])"
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return self._call(kind, *value)
        if kind is slice:
            return self._call(slice, value.start, value.stop, value.step)
        if kind in (staticmethod, classmethod):
            return self._call(kind, value.__func__)
        if kind is property:
            return self._call(property, value.fget, value.fset, value.fdel)
        if kind is weakref.ref and value() is not None:
            return self._call(weakref.ref, value())
        if kind is types.MappingProxyType:
            return self._call(kind, dict(value))
        if kind is functools.partial:
            return self._call(kind, value.func, *value.args, **value.keywords)
        if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            return self._method(value, hint)
        if isinstance(value, logging.Logger):
            return self._call(logging.getLogger, value.name)
        if isinstance(value, pathlib.PurePath):
            return self._call(kind, str(value))
        if kind.__module__ == "numpy" and getattr(value, "shape", None) == () and kind.__name__ != "ndarray":
            return self._call(kind, value.item())
        streams = (name for name in ("stdout", "stderr") if value is getattr(sys, name))
        return next((f"{self._namespace.path(sys)}.{name}" for name in streams), None)

    def _method(self, method: Any, hint: str) -> str:
        owner, function = method.__self__, getattr(method, "__func__", None)
        if owner is None or isinstance(owner, types.ModuleType):
            raise UnsavableError(f"{method.__name__} cannot be imported")
        bases = (owner if isinstance(owner, type) else type(owner)).__mro__
        found = next((vars(base)[method.__name__] for base in bases if method.__name__ in vars(base)), None)
        is_shadowed = not isinstance(owner, type) and method.__name__ in getattr(owner, "__dict__", ())
        if function and (is_shadowed or getattr(found, "__func__", found) is not function):
            return self._call(types.MethodType, function, owner)
        self._definitions.mention(method.__name__)
        code = self.code_for(owner, type(owner).__name__)
        # The method may have to be assigned to its class first.
        self.write_definitions()
        return f"{code}.{method.__name__}"

    def write_definitions(self) -> None:
        """Copies the code that has become necessary, and writes the attributes of its classes."""
        while self._definitions.finish():
            pass
        owner = self._variables.setdefault(0, Variable("", bool, is_made=True))
        for path, (cls, name) in list(self._definitions.uses.attributes.items()):
            if id(path) not in self._seen and name in vars(cls):
                self._seen[id(path)] = (path, path)
                self.assign(owner, path, vars(cls)[name], name)

    def _items(self, items: Any, hint: str) -> list[str]:
        codes = [self.code_for(item, hint) for item in items]
        return (
            sorted(codes)
            if isinstance(items, set | frozenset) and not self._has_stable_order(items)
            else codes
        )

    def _has_stable_order(self, items: Any) -> bool:
        return all(type(item) in _SMALL for item in items)

    def _empty(self, value: Any) -> str:
        if isinstance(value, collections.defaultdict):
            return self._call(type(value), value.default_factory)
        limit = {"maxlen": value.maxlen} if getattr(value, "maxlen", None) else {}
        return self._call(type(value), **limit)

    def _content(self, value: Any, name: str) -> str:
        """Returns a container's items as a list or a dictionary. It calls no method of a subclass."""
        base: Any = next(kind for kind in _CONTAINERS if isinstance(value, kind))
        if not isinstance(value, dict):
            return f"[{', '.join(self._items(base(base.__iter__(value)), f'{name}_item'))}]"
        pairs = [
            f"{self.code_for(key, 'key')}: {self.code_for(item, key if isinstance(key, str) else f'{name}_item')}"
            for key, item in list(base.items(value))
        ]
        return f"{{{', '.join(pairs)}}}"

    def _container(self, variable: Variable, value: Any) -> None:
        content = self._content(value, variable.name)
        if variable.is_made:
            self._refill(variable, value, content)
        elif type(value) in (list, dict):
            self._make(variable, content, content)
        else:
            start, _, rest = self._empty(value).partition("(")
            parts = [rest[:-1], content] if isinstance(value, dict) else [content, rest[:-1]]
            self._make(variable, f"{start}({', '.join(filter(None, parts))})", content)

    def _refill(self, variable: Variable, value: Any, content: str) -> None:
        if content == variable.content:
            return
        base = next(kind for kind in _CONTAINERS if isinstance(value, kind))
        fill = "update" if hasattr(base, "update") else "extend"
        for method, arguments in [*[("clear", [])] * bool(variable.content), (fill, [content])]:
            owner, first = (
                (variable.name, []) if type(value) is base else (self._namespace.path(base), [variable.name])
            )
            self.lines.append(f"{owner}.{method}({', '.join([*first, *arguments])})")
        variable.content = content

    def _tensor(self, variable: Variable, tensor: torch.Tensor) -> None:
        layout = f"{tensor.dtype}{tensor.shape if not tensor.is_nested else ''}"
        # Dynamo does not look at a weight's values, so the large ones are written once and not after every step.
        is_kept = variable.content.startswith(layout) and tensor.numel() * tensor.element_size() > LARGE_BYTES
        if not is_kept:
            data = self._tensor_data(variable, tensor)
            if not variable.is_made:
                self._make(variable, self._as_kind_of(tensor, data), layout + data)
            elif variable.content != layout + data:
                # Where only the bytes differ, they are copied in place, so that the tensor's views follow.
                in_place = _DIGEST.sub("", variable.content) == _DIGEST.sub("", layout + data)
                copying = f"{variable.name}.untyped_storage().copy_({data}.untyped_storage())"
                self.lines.append(copying if in_place else f"{variable.name}.data = {data}")
                variable.content = layout + data
        if isinstance(tensor, torch.nn.Parameter):
            self._parameters.append((variable, tensor))
        if not tensors.is_wrapper(tensor):
            self._attributes(variable, tensor, dict(vars(tensor)))

    def _tensor_data(self, variable: Variable, tensor: torch.Tensor) -> str:
        if not tensors.is_wrapper(tensor):
            return self._tensors.code_for(tensor, variable.name)
        inner, context = tensors.unwrap(tensor)
        parts = [self.code_for(item, "part") for item in (type(tensor), inner, context)]
        return f"{parts[0]}.__tensor_unflatten__({parts[1]}, {parts[2]}, {tensor.shape}, {tensor.stride()}).detach()"

    def _as_kind_of(self, tensor: torch.Tensor, data: str) -> str:
        if type(tensor) is torch.nn.Parameter:
            return f"torch.nn.Parameter({data}{'' if tensor.requires_grad else ', requires_grad=False'})"
        if type(tensor) is not torch.Tensor and not tensors.is_wrapper(tensor):
            data = f"{data}.as_subclass({self.code_for(type(tensor), 'cls')})"
        return data + ".requires_grad_()" * tensor.requires_grad + ".clone()" * (not tensor.is_leaf)

    def _closure(self, variable: Variable, function: types.FunctionType) -> None:
        factory, names = self._definitions.factory(function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        values = dict.fromkeys(names)
        for name in names:
            # A variable that has not been assigned yet has an empty cell.
            with contextlib.suppress(ValueError):
                values[name] = cells[name].cell_contents
        targets = {
            name: f"{variable.name}.__closure__[{list(cells).index(name)}].cell_contents" for name in names
        }
        if not variable.is_made:
            # A function that one of the variables leads back to has to exist first.
            early = {name: None if _leads_to(value, function) else value for name, value in values.items()}
            codes = {name: self.code_for(value, name) for name, value in early.items()}
            self._make(variable, f"{factory}({', '.join(codes.values())})", "")
            variable.slots = {targets[name]: code for name, code in codes.items()}
        for name, value in values.items():
            self.assign(variable, targets[name], value, name)
        self.function_state(variable, function)

    def _blank(self, value: Any) -> str | None:
        """Returns the code for an object of this type with nothing in it, or None if the type is written in C."""
        kind = type(value)
        if kind is types.SimpleNamespace:
            return self._call(kind)
        if kind is types.ModuleType:
            return self._call(kind, value.__name__)
        native = [base for base in kind.__mro__ if base is not object and not is_written_in_python(base)]
        native = [base for base in native if base.__module__ != "typing"]
        if not set(native) <= set(_CONTAINERS):
            return None
        if not (cls := self._definitions.path(kind)):
            raise UnsavableError(f"the class {kind.__qualname__} cannot be imported")
        return f"{self._namespace.path(native[0]) if native else 'object'}.__new__({cls})"

    def _instance(self, variable: Variable, value: Any, blank: str) -> None:
        attributes = dict(getattr(value, "__dict__", ()))
        self._has_optimizer |= isinstance(value, torch.optim.Optimizer)
        if not variable.is_made:
            self._make(variable, blank, "")
            self.lines += [f"torch.nn.Module.__init__({variable.name})"] * isinstance(value, torch.nn.Module)
        if isinstance(value, torch.nn.Module):
            attributes = self._module(variable, attributes)
        for base in type(value).__mro__:
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) and is_written_in_python(base):
                    with contextlib.suppress(AttributeError):
                        attributes[name] = slot.__get__(value)
        self._attributes(variable, value, attributes)
        if isinstance(value, _CONTAINERS):
            self._refill(variable, value, self._content(value, variable.name))

    def _module(self, variable: Variable, attributes: dict[str, Any]) -> dict[str, Any]:
        """Writes a module's parameters, children and hooks, and returns its attributes that are not as in a new one."""
        own = {}
        for name, value in attributes.items():
            if name not in (fresh := compiled_calls.attributes_of_new_module()):
                own[name] = value
            elif isinstance(fresh[name], dict) and isinstance(value, dict):
                prefix = f"{variable.name}.{name}["
                targets = {f"{prefix}{key!r}]": (item, key) for key, item in value.items()}
                for target in [
                    old for old in variable.slots if old.startswith(prefix) and old not in targets
                ]:
                    del variable.slots[target]
                    self.lines.append(f"del {target}")
                for target, (item, key) in targets.items():
                    self.assign(
                        variable, target, item, key if str(key).isidentifier() else type(item).__name__
                    )
            elif value != fresh[name] or f"{variable.name}.{name}" in variable.slots:
                own[name] = value
        return own

    def _attributes(self, variable: Variable, owner: Any, attributes: dict[str, Any]) -> None:
        is_read_whole = is_read_by_library(type(owner)) and not isinstance(owner, types.ModuleType)
        for name, value in attributes.items():
            if compiled_calls.is_dynamos_attribute(name):
                continue
            write = functools.partial(self._attribute, variable, owner, name, value)
            is_needed = is_read_whole or type(value) in _SMALL or hasattr(type(owner), name)
            if (is_needed and not isinstance(owner, types.ModuleType)) or self._definitions.is_mentioned(
                name
            ):
                write()
            else:
                self._unmentioned.append((re.sub(r"^_[A-Z]\w*?(?=__)", "", name), write))
        for target in [target for target in variable.slots if target.startswith(f"{variable.name}.")]:
            name = target.partition(".")[2]
            if name.isidentifier() and name not in attributes and name != "grad":
                del variable.slots[target]
                self.lines.append(f"del {target}")

    def _attribute(self, variable: Variable, owner: Any, name: str, value: Any) -> None:
        """Assigns an attribute, past any `__setattr__` or property that would do more than that."""
        kind, found = type(owner), getattr(type(owner), name, None)
        is_registered = isinstance(value, torch.nn.Parameter | torch.nn.Module)
        plain: list[Any] = [
            object.__setattr__,
            torch.Tensor.__setattr__,
            *[torch.nn.Module.__setattr__] * (not is_registered),
        ]
        is_plain = kind.__setattr__ in plain or kind in (types.SimpleNamespace, types.ModuleType)
        if (
            is_plain
            and name.isidentifier()
            and not keyword.iskeyword(name)
            and not isinstance(found, property)
        ):
            self.assign(variable, f"{variable.name}.{name}", value, name)
        elif not isinstance(found, types.MemberDescriptorType):
            self.assign(variable, f"vars({variable.name})[{name!r}]", value, str(name))
        elif variable.slots.get(name) != (code := self.code_for(value, name)):
            variable.slots[name] = code
            self.lines.append(f"object.__setattr__({variable.name}, {name!r}, {code})")

    def _rebuilt(self, variable: Variable, value: Any) -> None:
        """Writes an object of a type that is written in C, as a call of its constructor and a change of its state."""
        kind, change = type(value), ""
        if kind in _LOCKS:
            code = f"{self._namespace.path(threading)}.{_LOCKS[kind]}()"
        elif kind is random.Random:
            code, change = self._call(kind, 0), f"setstate({value.getstate()})"
        elif kind is torch.Generator:
            code = f"torch.Generator({str(value.device)!r}).manual_seed(0)".replace("('cpu')", "()")
            change = f"set_state({self._tensors.code_for(value.get_state(), '')})"
        elif (kind.__module__, kind.__name__) == ("numpy", "ndarray") and value.dtype.kind in "biufc":
            code = f"{self._tensors.code_for(torch.from_numpy(value.copy()), '')}.numpy()"
        else:
            code, change = self._reduced(value)
        if not variable.is_made or not variable.content.startswith(f"{code}\n"):
            self._make(variable, code, "")
        if change and variable.content != f"{code}\n{change}":
            self.lines.append(f"{variable.name}.{change}")
        variable.content = f"{code}\n{change}"

    def _reduced(self, value: Any) -> tuple[str, str]:
        """Asks the type how `copy` would rebuild the object, and writes that as code."""
        try:
            reduce: Any = copyreg.dispatch_table.get(type(value))
            function, arguments, *rest = reduce(value) if reduce else value.__reduce_ex__(2)
        except Exception:
            raise UnsavableError(f"a {type(value).__name__} cannot be rebuilt") from None
        state, *items = rest or [None]
        if any(item is not None for item in items):
            raise UnsavableError(f"a {type(value).__name__} cannot be rebuilt")
        if state is None:
            return self._call(function, *arguments), ""
        method = "__setstate__" if hasattr(type(value), "__setstate__") else "__dict__.update"
        return self._call(function, *arguments), f"{method}({self.code_for(state, 'state')})"


def _recognizer(value: Any) -> Callable[[Any], bool]:
    """Tells an object from a later one with the same id, without keeping it alive. For a list, the type must do."""
    try:
        reference = weakref.ref(value)
    except TypeError:
        return functools.partial(lambda kind, other: type(other) is kind, type(value))
    return lambda other: reference() is other


def _leads_to(value: Any, function: types.FunctionType) -> bool:
    """Whether a closure's variable is another closure that holds this one."""
    cells = getattr(value, "__closure__", None) if isinstance(value, types.FunctionType) else None
    with contextlib.suppress(ValueError):
        return value is function or any(cell.cell_contents is function for cell in cells or ())
    return False
