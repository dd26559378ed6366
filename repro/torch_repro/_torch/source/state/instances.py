"""Writes an object of a class that is written in Python, attribute by attribute."""

import contextlib
import functools
import keyword
import re
import types
from typing import Any

import torch

from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import compiled_calls
from torch_repro._torch.source.definitions import is_read_by_library, is_written_in_python
from torch_repro._torch.source.state.containers import (
    CONTAINERS,
    content_of,
    refill,
)
from torch_repro._torch.source.state.writer import SMALL, Variable, Writer


def blank(writer: Writer, value: Any) -> str | None:
    """Returns the code for an object of this type with nothing in it, or None if the type is written in C."""
    kind = type(value)
    if kind is types.SimpleNamespace:
        return writer.call(kind)
    if kind is types.ModuleType:
        return writer.call(kind, value.__name__)
    native = [base for base in kind.__mro__ if base is not object and not is_written_in_python(base)]
    native = [base for base in native if base.__module__ != "typing"]
    if not set(native) <= set(CONTAINERS):
        return None
    if not (cls := writer.definitions.path(kind)):
        raise UnsavableError(f"the class {kind.__qualname__} cannot be imported")
    return f"{writer.namespace.path(native[0]) if native else 'object'}.__new__({cls})"


def write_instance(writer: Writer, variable: Variable, value: Any, blank: str) -> None:
    attributes = dict(getattr(value, "__dict__", ()))
    writer.has_optimizer |= isinstance(value, torch.optim.Optimizer)
    if not variable.is_made:
        writer.make(variable, blank, "")
        writer.lines += [f"torch.nn.Module.__init__({variable.name})"] * isinstance(value, torch.nn.Module)
    if isinstance(value, torch.nn.Module):
        attributes = _module(writer, variable, attributes)
    for base in type(value).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, types.MemberDescriptorType) and is_written_in_python(base):
                with contextlib.suppress(AttributeError):
                    attributes[name] = slot.__get__(value)
    write_attributes(writer, variable, value, attributes)
    if isinstance(value, CONTAINERS):
        refill(writer, variable, value, content_of(writer, value, variable.name))


def _module(writer: Writer, variable: Variable, attributes: dict[str, Any]) -> dict[str, Any]:
    """Writes a module's parameters, children and hooks, and returns its attributes that are not as in a new one."""
    own = {}
    for name, value in attributes.items():
        if name not in (fresh := compiled_calls.attributes_of_new_module()):
            own[name] = value
        elif isinstance(fresh[name], dict) and isinstance(value, dict):
            prefix = f"{variable.name}.{name}["
            targets = {f"{prefix}{key!r}]": (item, key) for key, item in value.items()}
            for target in [old for old in variable.slots if old.startswith(prefix) and old not in targets]:
                del variable.slots[target]
                writer.lines.append(f"{prefix[:-1]}.pop({target[len(prefix) : -1]}, None)")
            for target, (item, key) in targets.items():
                writer.assign(variable, target, item, key if str(key).isidentifier() else type(item).__name__)
        elif value != fresh[name] or f"{variable.name}.{name}" in variable.slots:
            own[name] = value
    return own


def write_attributes(writer: Writer, variable: Variable, owner: Any, attributes: dict[str, Any]) -> None:
    is_read_whole = is_read_by_library(type(owner)) and not isinstance(owner, types.ModuleType)
    for name, value in attributes.items():
        if compiled_calls.is_dynamos_attribute(name):
            continue
        write = functools.partial(_attribute, writer, variable, owner, name, value)
        is_needed = is_read_whole or type(value) in SMALL or hasattr(type(owner), name)
        if (is_needed and not isinstance(owner, types.ModuleType)) or writer.definitions.is_mentioned(name):
            write()
        else:
            writer.unmentioned.append((re.sub(r"^_[A-Z]\w*?(?=__)", "", name), write))
    for target in [target for target in variable.slots if target.startswith(f"{variable.name}.")]:
        name = target.partition(".")[2]
        if name.isidentifier() and name not in attributes and name != "grad" and hasattr(owner, "__dict__"):
            del variable.slots[target]
            # The replay of the last call may have deleted it already.
            writer.lines.append(f"vars({variable.name}).pop({name!r}, None)")


def _attribute(writer: Writer, variable: Variable, owner: Any, name: str, value: Any) -> None:
    """Assigns an attribute, past any `__setattr__` or property that would do more than that."""
    kind, found = type(owner), getattr(type(owner), name, None)
    is_registered = isinstance(value, torch.nn.Parameter | torch.nn.Module)
    plain: list[Any] = [
        object.__setattr__,
        torch.Tensor.__setattr__,
        *[torch.nn.Module.__setattr__] * (not is_registered),
    ]
    is_plain = kind.__setattr__ in plain or kind in (types.SimpleNamespace, types.ModuleType)
    if is_plain and name.isidentifier() and not keyword.iskeyword(name) and not isinstance(found, property):
        writer.assign(variable, f"{variable.name}.{name}", value, name)
    elif not isinstance(found, types.MemberDescriptorType):
        writer.assign(variable, f"vars({variable.name})[{name!r}]", value, str(name))
    elif variable.slots.get(name) != (code := writer.code_for(value, name)):
        variable.slots[name] = code
        writer.lines.append(f"object.__setattr__({variable.name}, {name!r}, {code})")
