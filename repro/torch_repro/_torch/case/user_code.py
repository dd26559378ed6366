"""Works out how a replay can reach the user's functions and classes.

What a module exports is imported. A main script cannot be imported without running it, and a nested function
cannot be imported at all, so their definitions are copied into repro.py with what they need.
"""

import ast
import contextlib
import inspect
import linecache
import os
import sys
import sysconfig
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_repro._case.edit import SUBGRAPH_PREFIX
from torch_repro._case.parser import names_bound_by, statement_text

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.Try)
_HELD_TENSOR_ADVICE = (
    "A tensor inside a closure or another object is not saved. Read it from a global variable instead or, "
    "in a tensor subclass, list it among the inner tensors of `__tensor_flatten__`"
)


class UnsavableError(Exception):
    """Something cannot be written into a repro.

    The message says why, and `advice` what the user can do. `part` names the input, operation or setting that held it.
    """

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.advice, self.part = advice, ""


@contextlib.contextmanager
def saving(part: str) -> Iterator[None]:
    """Names what the block saves, such as "the input `x`", in its UnsavableError. The innermost block wins."""
    try:
        yield
    except UnsavableError as error:
        error.part = error.part or part
        raise


class UserCode:
    def __init__(self, to_source: Callable[[Any], str]) -> None:
        self._to_source = to_source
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
        """Maps each needed module outside torch and the standard library to its import root, or None if installed."""
        names = self._imports | {name for script in self._scripts.values() for name in script.imported()}
        third_party = (
            n for n in sorted(names) if n.partition(".")[0] not in {"torch", *sys.stdlib_module_names}
        )
        return {name: _import_root(name) for name in third_party}

    def module(self, name: str) -> str:
        self._imports.add(name)
        return name

    def define(self, name: str, code: str) -> str:
        self._nested.append(f"{name} = {code}")
        return name

    def member(self, module_name: str, name: str) -> str:
        if _importable(module_name):
            return f"{self.module(module_name)}.{name}"
        self._script(module_name).need(name.partition(".")[0])
        return name

    def name_of(self, target: Any) -> str:
        if id(target) in self._copied:
            return self._copied[id(target)]
        module_name = getattr(target, "__module__", None) or type(target).__module__
        if name := _name_in(sys.modules.get(module_name), target):
            return self.member(module_name, name)
        if isinstance(target, types.FunctionType) or (
            isinstance(target, type) and "<locals>" in target.__qualname__
        ):
            return self._copy(target, module_name)
        label = getattr(target, "__qualname__", None) or f"an instance of {type(target).__qualname__}"
        raise UnsavableError(
            f"{label} can be neither imported by name nor rebuilt",
            _HELD_TENSOR_ADVICE
            if isinstance(target, torch.Tensor)
            else "Have a top-level function create it or read it from a global variable, and pass that function",
        )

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

    def _copy(self, target: Any, module_name: str) -> str:
        name = f"function_{len(self._copied)}" if target.__name__ == "<lambda>" else str(target.__name__)
        if name in self._copied.values():
            raise UnsavableError(f"two nested definitions are both named {name}", "Rename one of them")
        text = _nested_source(target, name)
        self._copied[id(target)] = name
        functions = [target] if isinstance(target, types.FunctionType) else list(vars(target).values())
        nonlocals = {
            variable: value
            for function in functions
            if isinstance(function, types.FunctionType)
            for variable, value in inspect.getclosurevars(function).nonlocals.items()
            if variable not in ("__class__", name)
        }
        for variable, value in nonlocals.items():
            if (source := self._to_source(value)) != variable:
                self._nested.append(f"{variable} = {source}")
        for variable in sorted(_names_read_by(ast.parse(text)) - {*nonlocals, name, "torch"}):
            if hasattr(sys.modules.get(module_name), variable) and _importable(module_name):
                self._nested.append(f"from {self.module(module_name)} import {variable}")
            elif hasattr(sys.modules.get(module_name), variable):
                self._script(module_name).need(variable)
        self._nested.append(text)
        if isinstance(target, types.FunctionType):
            # A function may have attributes, such as a backend's backend_ctx_ctor.
            for key, value in vars(target).items():
                self._nested.append(f"{name}.{key} = {self._to_source(value)}")
        return name


class _Script:
    """A module that cannot be imported, such as the main script, and which of its top-level statements to copy."""

    def __init__(self, module: Any, name: str) -> None:
        source = "".join(linecache.getlines(getattr(module, "__file__", None) or "")) or _notebook_source(
            module
        )
        if not source:
            raise UnsavableError(
                f"the source of {name} cannot be read",
                "Move its definitions into a .py file that you run or import",
            )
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
                raise UnsavableError(
                    f"the script's `{name}` has a name that repro.py uses itself",
                    "Rename it, or move the code that uses it into a module that the script imports",
                )
            if defines or _adds_to(statement, name):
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


def _notebook_source(module: Any) -> str:
    """Returns the cells that IPython has run as one script, without the definitions that a later cell replaced."""
    statements: list[tuple[ast.stmt, str]] = []
    for cell in getattr(module, "_ih", ()):
        try:
            body = ast.parse(cell).body
        except SyntaxError:
            continue
        defined = {item.name for item in body if isinstance(item, ast.FunctionDef | ast.ClassDef)} - {"_"}
        statements = [
            (old, text)
            for old, text in statements
            if getattr(old, "name", None) not in defined and not any(_adds_to(old, name) for name in defined)
        ]
        statements += [(item, statement_text(item, cell.split("\n"))) for item in body]
    return "\n".join(text for _, text in statements)


def _adds_to(statement: ast.stmt, name: str) -> bool:
    """Whether a statement adds to the definition of `name`.

    Examples are `@op.register_fake`, `library.impl(...)` and `backend.backend_ctx_ctor = ...`.
    """
    heads: list[ast.expr] = []
    match statement:
        case ast.FunctionDef(decorator_list=decorators):
            heads = decorators
        case ast.Expr(ast.Call() as call):
            heads = [call]
        case ast.Assign([ast.Attribute(ast.Name(owner))]):
            return owner == name
    registers = (f"{name}.register_", f"{name}.define(", f"{name}.impl(")
    return any(
        text.startswith(registers) or (("register_" in text or "library.impl" in text) and f"({name}" in text)
        for text in map(ast.unparse, heads)
    )


def _names_read_by(tree: ast.AST) -> set[str]:
    """Returns the names that code reads, without a function's locals, which would pull in globals of the same name."""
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
        raise UnsavableError(
            f"{target.__qualname__} can be neither imported nor copied",
            "Define it with `def` or `class` at the top level of a .py file",
        ) from None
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
    depth = name.count(".") + (1 if os.path.basename(file).startswith("__init__.") else 0)
    return os.path.abspath(os.path.join(os.path.dirname(locate(file)), *[".."] * depth))


def _is_installed(root: str) -> bool:
    return root == sysconfig.get_path("purelib") or os.path.basename(root) in (
        "site-packages",
        "dist-packages",
    )


def _import_root(name: str) -> str | None:
    root = _root_of(name)
    # Among Bazel's runfiles a module is a link into the source tree.
    return None if root is None or _is_installed(root) else _root_of(name, os.path.realpath)
