"""The one module into which all of the user's code is copied: its names, its imports and its top-level statements."""

import ast
import builtins
import enum
import keyword
import math
import re
import sys
import types
from collections.abc import Hashable
from typing import Any

import torch

from torch_repro._replay.source_tasks import RESULT
from torch_repro._source import syntax
from torch_repro._source.case import CALLS, COMPILE
from torch_repro._torch.source.library import LibraryName, is_library, is_shadowed, library_name


class Namespace:
    def __init__(self) -> None:
        self.statements: list[ast.stmt] = []
        self._imports: set[str] = set()
        self._names: dict[Hashable, str] = {}
        self._taken = {CALLS, COMPILE, "v1", "run", RESULT, *vars(builtins)}
        self.imported(LibraryName("torch", ""))

    def new_name(self, wanted: str) -> str:
        stem = re.sub(r"\W+", "_", wanted) or "value"
        name = stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else f"value_{stem}"
        number = 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name

    def name_for(self, key: Hashable, wanted: str) -> tuple[str, bool]:
        """Returns the one name for `key`, and whether it is new."""
        if is_new := key not in self._names:
            self._names[key] = self.new_name(wanted)
        return self._names[key], is_new

    def add(self, text: str) -> None:
        self.statements += ast.parse(text).body

    def imported(self, target: LibraryName) -> str:
        """Imports a library's object, and returns its dotted name."""
        if target.module == "builtins" and target.attribute:
            return target.attribute
        package = target.module.partition(".")[0]
        name, _ = self.name_for((package, id(sys.modules[package])), package)
        if target.attribute and is_shadowed(target.module):
            first, dot, rest = target.attribute.partition(".")
            return f"{self.imported_as(LibraryName(target.module, first), first)}{dot}{rest}"
        module = target.module if name == package else self.imported_as(LibraryName(target.module, ""), name)
        if name == package:
            self._imports.add(f"import {module}")
        return ".".join(filter(None, [module, target.attribute]))

    def imported_as(self, target: LibraryName, wanted: str) -> str:
        """Imports a library's object under the name that the user's code has for it, or a name like that."""
        if target == (wanted, ""):
            name, _ = self.name_for((wanted, id(sys.modules[wanted])), wanted)
        else:
            name, _ = self.name_for((wanted, target), wanted)
        first, _, rest = target.attribute.partition(".")
        if rest:
            self.add(f"{name} = {self.imported(target)}")
        else:
            statement = f"from {target.module} import {first}" if first else f"import {target.module}"
            self._imports.add(statement if name == (first or target.module) else f"{statement} as {name}")
        return name

    def imports_from(self, package: str) -> bool:
        return any(statement.split()[1].partition(".")[0] == package for statement in self._imports)

    def path(self, target: Any) -> str:
        """Returns the dotted name of something that is known to be a library's."""
        found = library_name(target)
        assert found, target
        return self.imported(found)

    def literal(self, value: Any) -> str | None:
        """Returns the code for a value that cannot change and needs none of the user's code, or else None."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float({str(value)!r})"
        if kind is complex:
            return f"complex({self.literal(value.real)}, {self.literal(value.imag)})"
        if kind in (bool, int, float, str, bytes, range, types.NoneType, types.EllipsisType):
            return repr(value)
        if kind in (torch.dtype, torch.layout, torch.memory_format, torch.Size):
            return repr(value)
        if kind is torch.device:
            return f"torch.device({str(value)!r})"
        if kind is tuple:
            items = [self.literal(item) for item in value]
            return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
        is_member = issubclass(kind, enum.Enum) or (
            "__members__" in vars(kind) and not issubclass(kind, type)
        )
        if is_member and (cls := library_name(kind)):
            return member_of(self.imported(cls), value)
        is_named = issubclass(kind, type | types.FunctionType | types.BuiltinFunctionType | types.ModuleType)
        return self.imported(found) if is_named and (found := library_name(value)) else None

    def module(self, last: ast.stmt) -> ast.Module:
        def order(statement: str) -> tuple[object, ...]:
            name = statement.split()[1]
            return (
                name.partition(".")[0] not in sys.stdlib_module_names,
                not is_library(name),
                name,
                statement,
            )

        imports = syntax.parse("\n".join(sorted(self._imports, key=order))).body
        return ast.Module([*imports, *self.statements, last], [])


def member_of(cls: str, member: Any) -> str:
    """A combination of flags has no name of its own."""
    return f"{cls}.{member.name}" if str(member.name).isidentifier() else f"{cls}({member.value!r})"
