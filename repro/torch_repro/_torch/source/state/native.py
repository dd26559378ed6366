"""Writes objects of types that are written in C, as calls of their constructors."""

import copyreg
import functools
import logging
import pathlib
import random
import sys
import threading
import types
import weakref
from typing import Any

import torch

from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.source.state.containers import (
    items_of,
)
from torch_repro._torch.source.state.writer import Variable, Writer

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


def immutable(writer: Writer, value: Any, hint: str) -> str | None:
    """Returns the code for an object whose identity does not matter, and which needs no variable."""
    kind = type(value)
    if kind in (tuple, frozenset):
        items = "".join(f"{item}, " for item in items_of(writer, value, hint))
        return f"({items})" if kind is tuple else f"frozenset([{items}])"
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return writer.call(kind, *value)
    if kind is slice:
        return writer.call(slice, value.start, value.stop, value.step)
    if kind in (staticmethod, classmethod):
        return writer.call(kind, value.__func__)
    if kind is property:
        return writer.call(property, value.fget, value.fset, value.fdel)
    if kind is weakref.ref and value() is not None:
        return writer.call(weakref.ref, value())
    if kind is types.MappingProxyType:
        return writer.call(kind, dict(value))
    if kind is functools.partial:
        return writer.call(kind, value.func, *value.args, **value.keywords)
    if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return _method(writer, value, hint)
    if isinstance(value, logging.Logger):
        return writer.call(logging.getLogger, value.name)
    if isinstance(value, pathlib.PurePath):
        return writer.call(kind, str(value))
    if kind.__module__ == "numpy" and getattr(value, "shape", None) == () and kind.__name__ != "ndarray":
        return writer.call(kind, value.item())
    streams = (name for name in ("stdout", "stderr") if value is getattr(sys, name))
    return next((f"{writer.namespace.path(sys)}.{name}" for name in streams), None)


def _method(writer: Writer, method: Any, hint: str) -> str:
    owner, function = method.__self__, getattr(method, "__func__", None)
    if owner is None or isinstance(owner, types.ModuleType):
        raise UnsavableError(f"{method.__name__} cannot be imported")
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    found = next((vars(base)[method.__name__] for base in bases if method.__name__ in vars(base)), None)
    is_shadowed = not isinstance(owner, type) and method.__name__ in getattr(owner, "__dict__", ())
    if function and (is_shadowed or getattr(found, "__func__", found) is not function):
        return writer.call(types.MethodType, function, owner)
    writer.definitions.mention(method.__name__)
    code = writer.code_for(owner, type(owner).__name__)
    # The method may have to be assigned to its class first.
    writer.write_definitions()
    return f"{code}.{method.__name__}"


def write_native(writer: Writer, variable: Variable, value: Any) -> None:
    """Writes an object of a type that is written in C, as a call of its constructor and a change of its state."""
    kind, change = type(value), ""
    if kind in _LOCKS:
        code = f"{writer.namespace.path(threading)}.{_LOCKS[kind]}()"
    elif kind is random.Random:
        code, change = writer.call(kind, 0), f"setstate({value.getstate()})"
    elif kind is torch.Generator:
        code = f"torch.Generator({str(value.device)!r}).manual_seed(0)".replace("('cpu')", "()")
        change = f"set_state({writer.tensors.code_for(value.get_state(), '')})"
    elif (kind.__module__, kind.__name__) == ("numpy", "ndarray") and value.dtype.kind in "biufc":
        code = f"{writer.tensors.code_for(torch.from_numpy(value.copy()), '')}.numpy()"
    else:
        code, change = _reduced(writer, value)
    if not variable.is_made or not variable.content.startswith(f"{code}\n"):
        writer.make(variable, code, "")
    if change and variable.content != f"{code}\n{change}":
        writer.lines.append(f"{variable.name}.{change}")
    variable.content = f"{code}\n{change}"


def _reduced(writer: Writer, value: Any) -> tuple[str, str]:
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
        return writer.call(function, *arguments), ""
    method = "__setstate__" if hasattr(type(value), "__setstate__") else "__dict__.update"
    return writer.call(function, *arguments), f"{method}({writer.code_for(state, 'state')})"
