"""Finds how a replay gets at the user's functions and classes.

What a module exports is imported. A main script cannot be imported without running it, and a nested function
cannot be imported at all, so their definitions are copied into repro.py with what they need.
"""

import ast
import inspect
import linecache
import os
import sys
import sysconfig
import textwrap
import types
from collections.abc import Callable
from typing import Any

from torch_repro._case.edit import SUBGRAPH_PREFIX
from torch_repro._case.parser import names_bound_by, statement_text

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.Try)


class UnsavableError(Exception):
    """Something that cannot be written into a repro. The message names it."""


class UserCode:
    def __init__(self, spell: Callable[[Any], str]) -> None:
        self._spell = spell
        self._imports: set[str] = set()
        self._scripts: dict[str, _Script] = {}
        self._nested: list[str] = []
        self._copied: dict[int, str] = {}

    @property
    def prelude(self) -> tuple[str, ...]:
        copied = (text for script in self._scripts.values() for text in script.chosen_text())
        return tuple(dict.fromkeys([*copied, *self._nested]))

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(sorted(self._imports - {"torch", "math", "operator", "builtins"}))

    @property
    def user_modules(self) -> dict[str, str | None]:
        """Each module beyond torch and Python's own, with the directory that it was found in if not installed."""
        names = self._imports | {name for script in self._scripts.values() for name in script.imported()}
        foreign = (n for n in sorted(names) if n.partition(".")[0] not in {"torch", *sys.stdlib_module_names})
        return {name: _import_root(name) for name in foreign}

    def module(self, name: str) -> str:
        self._imports.add(name)
        return name

    def member(self, home: str, name: str) -> str:
        if _importable(home):
            return f"{self.module(home)}.{name}"
        self._script(home).need(name.partition(".")[0])
        return name

    def name_of(self, target: Any) -> str:
        if id(target) in self._copied:
            return self._copied[id(target)]
        home = getattr(target, "__module__", None) or type(target).__module__
        module = sys.modules.get(home)
        if name := _name_in(module, target):
            return self.member(home, name)
        if isinstance(target, types.FunctionType) or (
            isinstance(target, type) and "<locals>" in target.__qualname__
        ):
            return self._copy(target, home)
        label = getattr(target, "__qualname__", None) or f"an instance of {type(target).__qualname__}"
        raise UnsavableError(f"{label} has no name to import it by")

    def registration(self, module: str, qualified: str) -> None:
        """Makes sure that a replay registers an operator as `module` did."""
        if _importable(module):
            self.module(module)
        else:
            self._script(module).need_operator(qualified)

    def _script(self, module: str) -> "_Script":
        if module not in self._scripts:
            self._scripts[module] = _Script(sys.modules.get(module), module)
        return self._scripts[module]

    def _copy(self, target: Any, home: str) -> str:
        name = f"function_{len(self._copied)}" if target.__name__ == "<lambda>" else str(target.__name__)
        if name in self._copied.values():
            raise UnsavableError(f"two nested definitions are both named {name}")
        text = _nested_source(target, name)
        self._copied[id(target)] = name
        functions = [target] if isinstance(target, types.FunctionType) else list(vars(target).values())
        enclosed = {
            variable: value
            for function in functions
            if isinstance(function, types.FunctionType)
            for variable, value in inspect.getclosurevars(function).nonlocals.items()
            if variable not in ("__class__", name)
        }
        for variable, value in enclosed.items():
            if (spelled := self._spell(value)) != variable:
                self._nested.append(f"{variable} = {spelled}")
        for variable in sorted(_names_read_by(ast.parse(text)) - {*enclosed, name, "torch"}):
            if hasattr(sys.modules.get(home), variable) and _importable(home):
                self._nested.append(f"from {self.module(home)} import {variable}")
            elif hasattr(sys.modules.get(home), variable):
                self._script(home).need(variable)
        self._nested.append(text)
        # Such as a backend's backend_ctx_ctor.
        for key, value in vars(target).items() if isinstance(target, types.FunctionType) else ():
            self._nested.append(f"{name}.{key} = {self._spell(value)}")
        return name


class _Script:
    """The top-level statements of a module that cannot be imported, and those of them that are needed."""

    def __init__(self, module: Any, name: str) -> None:
        source = "".join(linecache.getlines(getattr(module, "__file__", None) or ""))
        if not source:
            raise UnsavableError(f"the source of {name} cannot be read")
        self._lines = source.split("\n")
        self._statements = ast.parse(source).body
        self._chosen: set[int] = set()
        self._needed: set[str] = set()

    def need(self, name: str) -> None:
        if name in self._needed or name == "torch":
            return
        self._needed.add(name)
        for index, statement in enumerate(self._statements):
            defines = isinstance(statement, _DEFINITIONS) and name in names_bound_by(statement)
            if defines and (name in ("graph", "inputs") or name.startswith(SUBGRAPH_PREFIX)):
                raise UnsavableError(f"the script's `{name}` has a name that repro.py uses itself")
            if defines or _completes(statement, name):
                self._choose(index)

    def need_operator(self, qualified: str) -> None:
        library, _, name = qualified.partition("::")
        for index, statement in enumerate(self._statements):
            # A function's body runs later if at all, so only its decorators register anything.
            parts = statement.decorator_list if isinstance(statement, ast.FunctionDef) else [statement]
            texts = [n.value for part in parts for n in ast.walk(part) if isinstance(n, ast.Constant)]
            named = any(str(text).partition("(")[0] in (qualified, library, name) for text in texts)
            if named and not isinstance(statement, ast.If | ast.For | ast.While | ast.With):
                self._choose(index)
                for bound in names_bound_by(statement):
                    self.need(bound)

    def _choose(self, index: int) -> None:
        if index not in self._chosen:
            self._chosen.add(index)
            for name in sorted(_names_read_by(self._statements[index])):
                self.need(name)

    def chosen_text(self) -> list[str]:
        return [statement_text(self._statements[index], self._lines) for index in sorted(self._chosen)]

    def imported(self) -> set[str]:
        parts = [part for index in self._chosen for part in ast.walk(self._statements[index])]
        plain = {alias.name for part in parts if isinstance(part, ast.Import) for alias in part.names}
        return plain | {part.module for part in parts if isinstance(part, ast.ImportFrom) and part.module}


def _completes(statement: ast.stmt, name: str) -> bool:
    """Such as `@op.register_fake`, `library.impl(...)` and `backend.backend_ctx_ctor = ...`."""
    heads: list[ast.expr] = []
    match statement:
        case ast.FunctionDef(decorator_list=decorators):
            heads = decorators
        case ast.Expr(ast.Call() as call):
            heads = [call]
        case ast.Assign([ast.Attribute(ast.Name(owner))]):
            return owner == name
    texts = [ast.unparse(head) for head in heads]
    registers = (f"{name}.register_", f"{name}.define(", f"{name}.impl(")
    return any(
        text.startswith(registers) or (("register_" in text or "library.impl" in text) and f"({name}" in text)
        for text in texts
    )


def _names_read_by(tree: ast.AST) -> set[str]:
    """Less a function's own variables, which would drag in the script's data of the same names."""
    if isinstance(tree, ast.Name):
        return {tree.id} if isinstance(tree.ctx, ast.Load) else set()
    names = {name for child in ast.iter_child_nodes(tree) for name in _names_read_by(child)}
    if isinstance(tree, ast.FunctionDef | ast.Lambda):
        names -= {part.arg for part in ast.walk(tree.args) if isinstance(part, ast.arg)}
    if isinstance(tree, ast.FunctionDef):
        shared = {name for part in ast.walk(tree) if isinstance(part, ast.Global) for name in part.names}
        names -= {name for statement in tree.body for name in names_bound_by(statement)} - shared
    return names


def _nested_source(target: Any, name: str) -> str:
    try:
        if target.__name__ != "<lambda>":
            text = textwrap.dedent(inspect.getsource(target)).rstrip()
            compile(text, name, "exec")
            return text
        tree = ast.parse("".join(linecache.getlines(target.__code__.co_filename)))
        (found,) = (
            n
            for n in ast.walk(tree)
            if isinstance(n, ast.Lambda) and n.lineno == target.__code__.co_firstlineno
        )
    except (OSError, TypeError, ValueError, SyntaxError):
        raise UnsavableError(f"{target.__qualname__} can be neither imported nor copied") from None
    return f"{name} = {ast.unparse(found)}"


def _name_in(module: Any, target: Any) -> str | None:
    qualified, found = str(getattr(target, "__qualname__", "")), module
    for part in qualified.split("."):
        found = getattr(found, part, None)
    if found is target:
        return qualified
    return next((name for name, value in getattr(module, "__dict__", {}).items() if value is target), None)


def _importable(name: str) -> bool:
    if name in ("__main__", "__mp_main__") or name not in sys.modules:
        return False
    if name.partition(".")[0] in {"torch", *sys.stdlib_module_names}:
        return True
    root = _root_of(name)
    return root is None or _is_installed(root) or any(os.path.abspath(entry) == root for entry in sys.path)


def _root_of(name: str, locate: Callable[[str], str] = os.path.abspath) -> str | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file:
        return None
    depth = name.count(".") + os.path.basename(file).startswith("__init__.")
    return os.path.abspath(os.path.join(os.path.dirname(locate(file)), *[".."] * depth))


def _is_installed(root: str) -> bool:
    return os.path.basename(root) in ("site-packages", "dist-packages") or root == sysconfig.get_path(
        "purelib"
    )


def _import_root(name: str) -> str | None:
    root = _root_of(name)
    # Among Bazel's runfiles a module is a link into the source tree.
    return None if root is None or _is_installed(root) else _root_of(name, os.path.realpath)
