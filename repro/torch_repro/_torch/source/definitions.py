"""Copies the user's functions and classes into a case, and notes which variables outside them they use."""

import ast
import contextlib
import enum
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import resolve_name
from typing import Any

import torch

from torch_repro._source import syntax
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import compiled_calls, ops
from torch_repro._torch.source import classes
from torch_repro._torch.source.function_text import definition_of
from torch_repro._torch.source.library import LibraryName, instance_in_library, is_library, library_name
from torch_repro._torch.source.namespace import Namespace, member_of

_CACHED = type(functools.cache(len))
_COMPILING_DECORATOR = re.compile(r"\b(compile|optimize)\b")
# Only a call of the class reaches these, so they are copied only if some code names it.
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")


@dataclass
class CopiedFunction:
    """A function that is defined at the top level or in a class. `path` is its name there, and `code` its code then."""

    function: types.FunctionType
    path: str
    code: types.CodeType


@dataclass
class Uses:
    """The state outside the copied code that it uses. It is saved with each call.

    variables: the globals, by their name in the case, each with its module's dictionary and its name there.
    attributes: the classes' attributes that their statements do not define, by their path in the case.
    caches: the paths of functions with an `lru_cache`.
    """

    variables: dict[str, tuple[dict[str, Any], str]] = field(default_factory=dict)
    attributes: dict[str, tuple[type, str]] = field(default_factory=dict)
    functions: list[CopiedFunction] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)


class Definitions:
    """The code of one case. It only grows, so a later call of the case can use all that an earlier one did.

    A method is copied once some copied code mentions its name. That leaves out the rest of a class such as a trainer.
    """

    def __init__(self) -> None:
        self.namespace, self.uses = Namespace(), Uses()
        self.operators = ObjectNames()
        self._mentioned: set[str] = set()
        self._waiting: list[tuple[str | None, Callable[[], None]]] = []
        # Each object is kept beside its name, so that its id is not reused.
        self._paths: dict[int, tuple[str, Any]] = {}
        self._factories: dict[types.CodeType, str] = {}

    def mention(self, name: str) -> None:
        self._mentioned.add(name)

    def is_mentioned(self, name: str | None) -> bool:
        return name is None or name in self._mentioned

    def finish(self) -> bool:
        """Copies the code that has become necessary, and says whether there was any."""
        ready = [item for item in self._waiting if self.is_mentioned(item[0])]
        self._waiting = [item for item in self._waiting if not self.is_mentioned(item[0])]
        for _, copy in ready:
            copy()
        return bool(ready)

    def path(self, value: Any) -> str | None:
        """Returns the code for a value that is the same in every call, or None if it has state of its own."""
        value = compiled_calls.uncompiled(value)
        if id(value) in self._paths:
            return self._paths[id(value)][0]
        if literal := self.namespace.literal(value):
            return literal
        if ops.operator_path(value):
            return self.operators.path(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, enum.Enum):
            return member_of(self._class(type(value)), value)
        if not isinstance(value, types.FunctionType | _CACHED) or not (plan := self._as_written(value)):
            return None
        function, node = plan
        node.name = self.namespace.new_name(node.name)
        self._note_function(value, function, node.name)
        self._copy_into(self.namespace.statements, function, node)
        return node.name

    def usable_path(self, value: Any) -> str | None:
        """Like `path`, for a value that the copied code can reach. If it is a class, that code may call it."""
        path = self.path(value)
        # A metaclass has done its work, which is saved with its classes.
        if isinstance(value, type) and not issubclass(value, type):
            self.mention(f"{path}()")
        return path

    def factory(self, function: types.FunctionType) -> tuple[str, list[str]]:
        """Defines a function that makes this closure, and returns its name and the variables that it takes."""
        code, node = function.__code__, self._without_decorators(function)
        variables = [
            name for name in code.co_freevars if name != node.name or not _refers_to_itself(function)
        ]
        # The variable of its own name may hold something else by now, such as a wrapper around it.
        while node.name in variables:
            node.name += "_"
        if code not in self._factories:
            self._factories[code] = self.namespace.new_name(f"make_{node.name}")
            text = f"def {self._factories[code]}({', '.join(variables)}):\n    return {node.name}"
            (outer,) = syntax.parse(text).body
            assert isinstance(outer, ast.FunctionDef)
            outer.body.insert(0, node)
            self._copy_into(self.namespace.statements, function, node, outer)
        return self._factories[code], variables

    def code_object(self, function: types.FunctionType, code: types.CodeType) -> str:
        """Returns an expression for `code`, which the function has or had."""
        twin = types.FunctionType(code, function.__globals__)
        return f"{self.path(twin)}.__code__"

    def _note_function(self, value: Any, function: types.FunctionType, path: str) -> None:
        self._paths[id(value)] = (path, value)
        if isinstance(value, _CACHED):
            self.uses.caches.append(path)
        elif value is function:
            self.uses.functions.append(CopiedFunction(function, path, function.__code__))

    def _as_written(
        self, value: Any, cls: type | None = None
    ) -> tuple[types.FunctionType, ast.FunctionDef] | None:
        """Returns the function inside `value` with a `def` that makes `value`, or None if it needs a factory."""
        function, decorators = compiled_calls.uncompiled(value), []
        if isinstance(function, _CACHED):
            size = function.cache_parameters()["maxsize"]
            decorators.append(self.namespace.path(functools.lru_cache) + f"(maxsize={size})" * (size != 128))
            function = function.__wrapped__
        if compiled_calls.is_disabled(function):
            decorators.append("torch.compiler.disable")
            function = function.__wrapped__
        wrapper = function
        while _is_librarys(function) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        if not isinstance(function, types.FunctionType):
            return None
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if cells.keys() - {"__class__"} or any(cell.cell_contents is not cls for cell in cells.values()):
            return None
        written = definition_of(function.__code__).decorator_list if wrapper is not function else []
        kept = [
            syntax.edited(
                item, self._renamed(item, [*syntax.global_uses(item)], function, while_defining=True)
            )
            for item in written
            if self._is_wrapping_decorator(item, function)
        ]
        if wrapper is not function and not kept:
            return None
        node = self._without_decorators(function)
        node.decorator_list = [*map(syntax.expression, decorators), *kept]
        return function, node

    def _is_wrapping_decorator(self, decorator: ast.expr, function: types.FunctionType) -> bool:
        root = function.__globals__.get(syntax.root_name(decorator) or "")
        text = ast.unparse(decorator)
        is_handled = _COMPILING_DECORATOR.search(text) or re.search(r"\b(disable|lru_cache|cache)\b", text)
        return root is not None and library_name(root) is not None and not is_handled

    def _without_decorators(self, function: types.FunctionType) -> ast.FunctionDef:
        """A default that is not a literal becomes None here, and is set with each call's state."""
        node = definition_of(function.__code__)
        node.decorator_list = []

        def default(value: Any) -> ast.expr:
            return syntax.expression(self.namespace.literal(value) or "None")

        keywords = function.__kwdefaults__ or {}
        node.args.defaults = [default(value) for value in function.__defaults__ or ()]
        node.args.kw_defaults = [
            default(keywords[arg.arg]) if arg.arg in keywords else None for arg in node.args.kwonlyargs
        ]
        return node

    def _copy_into(
        self,
        body: list[ast.stmt],
        function: types.FunctionType,
        node: ast.FunctionDef,
        factory: ast.stmt | None = None,
    ) -> None:
        body[:] = [*(item for item in body if not isinstance(item, ast.Pass)), factory or node]
        self._waiting.append((None, lambda: self._resolve_body(node, factory or node, function)))

    def _resolve_body(self, node: ast.FunctionDef, outermost: ast.stmt, function: types.FunctionType) -> None:
        # The decorators and the defaults are already in the case's own names.
        in_body = {part for statement in node.body for part in ast.walk(statement)}
        uses = [name for name in dict.fromkeys(syntax.global_uses(outermost)) if name in in_body]
        edits = self._renamed(node, uses, function, while_defining=False)
        for part in syntax.walk(node):
            match part:
                case ast.Attribute(attr=name, ctx=ast.Load()) | ast.Constant(str(name)):
                    self.mention(name)
                    self._note_operator(part)
                case ast.AugAssign(ast.Attribute(attr=name)):
                    self.mention(name)
                case ast.Global(names):
                    edits[part] = ast.Global([self._variable(function.__globals__, name) for name in names])
                case ast.Import() | ast.ImportFrom():
                    edits[part] = [new for alias in part.names for new in self._import(part, alias, function)]
        node.body = syntax.edited(node, edits).body

    def _note_operator(self, node: ast.AST) -> None:
        match node:
            case ast.Attribute(ast.Attribute(ast.Attribute(ast.Name("torch"), "ops"), library), name):
                with contextlib.suppress(AttributeError):
                    self.operators.path(getattr(getattr(torch.ops, library), name))

    def _renamed(
        self, tree: ast.AST, uses: list[ast.Name], function: types.FunctionType, *, while_defining: bool
    ) -> dict[ast.AST, Any]:
        """Gives each global its name in the case. `layers.rotate` becomes `rotate`, for a module of the user's."""
        parents = {node.value: node for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        assigned = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
        edits: dict[ast.AST, Any] = {}
        for use in uses:
            node: ast.Name | ast.Attribute = use
            variables, name = function.__globals__, use.id
            if name in assigned:
                edits[node] = ast.Name(self._variable(variables, name), use.ctx)
                continue
            while _is_users_module(variables.get(name)) and isinstance(
                getattr(parents.get(node), "ctx", 0), ast.Load
            ):
                node = parents[node]
                variables, name = vars(variables[name]), node.attr
            if name in variables:
                edits[node] = ast.Name(self._global(variables, name, while_defining), ast.Load())
        return edits

    def _import(
        self, statement: ast.Import | ast.ImportFrom, alias: ast.alias, function: types.FunctionType
    ) -> list[ast.stmt]:
        """Rewrites one name of an import inside a function. The user's own code is assigned instead."""
        local, flat = syntax.imported_name(alias), None
        new: ast.stmt = ast.Import([alias])
        if isinstance(statement, ast.ImportFrom):
            relative = "." * statement.level + (statement.module or "")
            new = ast.ImportFrom(
                name := resolve_name(relative, function.__globals__.get("__package__")), [alias], 0
            )
            if _is_users_module(module := sys.modules.get(name)):
                flat = self._global(vars(module), alias.name, while_defining=False)
        elif _is_users_module(sys.modules.get(name := alias.name if alias.asname else local)):
            flat = self._variable(sys.modules, name)
        statements = (
            [new] if flat is None else [] if flat == local else syntax.parse(f"{local} = {flat}").body
        )
        return [syntax.with_origins(item, syntax.origins_of(statement)) for item in statements]

    def _global(self, variables: dict[str, Any], name: str, while_defining: bool) -> str:
        module, value = variables.get("__name__"), variables.get(name)
        if name in variables and is_library(module):
            return self.namespace.imported_as(library_name(value) or LibraryName(str(module), name), name)
        is_code = callable(value) or isinstance(value, types.ModuleType)
        if is_code and (found := library_name(value)):
            return self.namespace.imported_as(found, name)
        path = None
        # What cannot be copied gets a stand-in with the state, since the calls may never reach it.
        with contextlib.suppress(UnsavableError):
            path = self.usable_path(value) if is_code or while_defining else None
        if path is None:
            return self._variable(variables, name)
        if path == name:
            return name
        alias, is_new = self.namespace.name_for((name, path), name)
        if is_new:
            self.namespace.add(f"{alias} = {path}")
        return alias

    def _variable(self, variables: dict[str, Any], name: str) -> str:
        flat, _ = self.namespace.name_for((id(variables), name), name)
        self.uses.variables[flat] = (variables, name)
        return flat

    def _class(self, cls: type) -> str:
        if id(cls) in self._paths:
            return self._paths[id(cls)][0]
        if is_library(cls.__module__) and (instance := instance_in_library(cls)):
            return f"type({self.namespace.imported(instance)})"
        if not is_written_in_python(cls):
            raise UnsavableError(f"the class {cls.__qualname__} cannot be imported")
        name = self.namespace.new_name(cls.__name__)
        self._paths[id(cls)] = (name, cls)
        (node,) = syntax.parse(classes.statement_for(cls, name, self.namespace, self._while_defining)).body
        assert isinstance(node, ast.ClassDef)
        self.namespace.statements.append(node)
        for attribute in classes.own_attributes(cls):
            trigger = None if _is_reached_without_its_name(cls, attribute) else attribute
            trigger = f"{name}()" if attribute in _CONSTRUCTORS else trigger
            self._waiting.append((trigger, functools.partial(self._attribute, cls, node, attribute)))
        return name

    def _while_defining(self, value: Any) -> str:
        return self.usable_path(value) or "None"

    def _attribute(self, cls: type, statement: ast.ClassDef, name: str) -> None:
        """Puts a method into its class's statement. Anything else is set with each call's state."""
        value, path = vars(cls).get(name), f"{statement.name}.{name}"
        inner, decorator = value, ""
        if isinstance(value, staticmethod | classmethod):
            inner, decorator = value.__func__, type(value).__name__
        elif type(value) is property and not (value.fset or value.fdel):
            inner, decorator = value.fget, "property"
        elif type(value) is functools.cached_property:
            inner, decorator = value.func, self.namespace.path(functools.cached_property)
        is_function = isinstance(inner, types.FunctionType | _CACHED) and not library_name(inner)
        plan = None
        with contextlib.suppress(UnsavableError):
            plan = self._as_written(inner, cls) if is_function else None
        if not plan:
            self.uses.attributes[path] = (cls, name)
            return
        function, node = plan
        node.name = name
        node.decorator_list[:0] = [syntax.expression(decorator)] if decorator else []
        if decorator in ("", "staticmethod"):
            self._note_function(compiled_calls.uncompiled(inner), function, path)
        self._copy_into(statement.body, function, node)


def is_written_in_python(cls: type) -> bool:
    heap_type, immutable, not_instantiable = 1 << 9, 1 << 8, 1 << 7
    has_own_layout = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return cls.__flags__ & (heap_type | immutable | not_instantiable) == heap_type and not has_own_layout


def is_read_by_library(cls: type) -> bool:
    """Whether a library's code may use any attribute of such an object, so that what is mentioned says nothing."""
    modules = [base.__module__ for base in cls.__mro__ if base not in (object, torch.nn.Module)]
    inherits = any(is_library(module) and module not in ("abc", "typing") for module in modules)
    return inherits or hasattr(cls, "__dataclass_fields__") or "__getattr__" in vars(cls)


def _is_reached_without_its_name(cls: type, attribute: str) -> bool:
    is_special = attribute.startswith(("__", f"_{cls.__name__}__"))
    overrides = any(is_library(base.__module__) and attribute in vars(base) for base in cls.__mro__)
    return is_special or overrides or (is_read_by_library(cls) and not hasattr(cls, "__dataclass_fields__"))


def _is_users_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and not library_name(value)


def _is_librarys(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and is_library(function.__globals__.get("__name__"))


def _refers_to_itself(function: types.FunctionType) -> bool:
    return inspect.getclosurevars(function).nonlocals.get(function.__code__.co_name) is function
