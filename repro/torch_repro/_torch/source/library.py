"""Tells the user's code from installed libraries, and finds the name by which a library's object is imported."""

import functools
import inspect
import os
import sys
import sysconfig
import types
from typing import Any, NamedTuple

from torch_repro._location import PACKAGE

_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_STDLIB = sysconfig.get_path("stdlib") + os.sep


class LibraryName(NamedTuple):
    """`attribute` is dotted, and empty for the module itself."""

    module: str
    attribute: str


def is_library(module_name: object) -> bool:
    """Whether a replay can import this module. The user's own modules are copied instead."""
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if not isinstance(module, types.ModuleType) or module_name in ("__main__", "__mp_main__"):
        return False
    package = str(module_name).partition(".")[0]
    if package in ("torch", "builtins"):
        return True
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    return (
        _is_library_file(file)
        if file
        else package in sys.stdlib_module_names or _is_submodule(package, module)
    )


def is_shadowed(module_name: str) -> bool:
    """Whether the module's dotted name gives something else, as when its package has a function of the same name."""
    package, _, rest = module_name.partition(".")
    found = _look_up(sys.modules[package], rest) if rest else None
    return found is not None and found is not sys.modules.get(module_name)


def _is_submodule(package: str, module: types.ModuleType) -> bool:
    """An extension module makes submodules that have no file."""
    return sys.modules.get(package) is not module and is_library(package)


@functools.cache
def _is_library_file(file: str) -> bool:
    installed = any(part in file for part in _INSTALLED) or file.startswith((_STDLIB, PACKAGE + os.sep))
    # An extension module has no source to copy.
    return installed or file.endswith(".so")


def library_name(target: Any) -> LibraryName | None:
    """Returns the shortest name under which an installed library has this very object."""
    if isinstance(target, types.ModuleType):
        name = str(vars(target).get("__name__"))
        return LibraryName(name, "") if is_library(name) and sys.modules[name] is target else None
    if isinstance(target, types.MethodDescriptorType | types.WrapperDescriptorType):
        owner = library_name(target.__objclass__)
        return owner and LibraryName(owner.module, f"{owner.attribute}.{target.__name__}")
    is_named = isinstance(target, type) or inspect.isroutine(target)
    if is_named and not all(hasattr(target, name) for name in ("__module__", "__qualname__")):
        return None
    module = target.__module__ if is_named else type(target).__module__
    if not is_library(module):
        return None
    parts = module.split(".")
    packages = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    # A function or class that is written in C names its private module, such as `_operator`.
    packages = [name for name in (module.removeprefix("_"), "types") if name != module] + packages
    for package in filter(is_library, packages):
        for attribute in (target.__qualname__, target.__name__) if is_named else ():
            if _look_up(sys.modules[package], attribute) is target:
                return LibraryName(package, attribute)
    for package in filter(is_library, packages):
        for attribute, value in list(vars(sys.modules[package]).items()):
            if value is target:
                return LibraryName(package, attribute)
    kind: Any = type(target)
    found = instance_in_library(kind) if "<locals>" in kind.__qualname__ else None
    return found if found and vars(sys.modules[found.module]).get(found.attribute) is target else None


@functools.cache
def instance_in_library(cls: Any) -> LibraryName | None:
    """Finds a global of this class in any library. A class that a decorator made has no other name."""
    for module in sorted(filter(is_library, list(sys.modules))):
        for attribute, value in list(vars(sys.modules[module]).items()):
            if type(value) is cls:
                return LibraryName(module, attribute)
    return None


def _look_up(owner: Any, dotted: str) -> Any:
    # `getattr` would make a lazy module import something.
    for part in dotted.split("."):
        owner = getattr(owner, "__dict__", {}).get(part)
        owner = owner.__func__ if isinstance(owner, staticmethod) else owner
    return owner
