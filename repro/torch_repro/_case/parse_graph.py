"""Reads a function of straight-line code."""

import ast
import re
from typing import Any

from torch_repro._case import syntax
from torch_repro._case.edit import Namer
from torch_repro._case.graph import GETITEM, SETITEM, Build, Function, Node, Ref, Var

_OPERATORS = {kind: target for target, (kind, _) in (syntax.BINARY | syntax.UNARY).items()}
_COMMENT = re.compile(r"\s*# ?(?:(?P<source>.+?:\d+)(?: \((?P<function>\S+)\))?)?(?: ?in (?P<module>.+))?")


class Refused(Exception):
    """Raised for valid Python that a repro may not contain. `line` is where it was found.

    `function` names the function whose arguments were refused, if that is the cause.
    """

    def __init__(self, line: int, reason: str, function: str = "") -> None:
        super().__init__(f"{function}: {reason}" if function else reason)
        self.line, self.reason = line, reason


class UndefinedName(Refused):
    """Raised for a name that the file neither defines nor imports."""


class ArgumentParser:
    """Reads constants. `known` has the names that dotted paths may start with; None allows any."""

    def __init__(self, known: set[str] | None = None) -> None:
        self.known = known
        self.scope: dict[str, Any] = {}

    def argument(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() | complex() as number)):
                return -number
            case ast.Name(name) if name in self.scope:
                return self.scope[name]
            case ast.Tuple(items):
                return tuple(map(self.argument, items))
            case ast.List(items):
                return list(map(self.argument, items))
            case ast.Dict(keys, values) if all(keys):
                return {self._key(k): self.argument(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.Slice(lower, upper, step):
                return slice(*(bound and self.argument(bound) for bound in (lower, upper, step)))
            case ast.Name() | ast.Attribute() if path := self.path(tree):
                return Ref(path)
            case ast.Call(callee) if (path := self.path(callee)) and syntax.builds_constant(path):
                return _constant(tree.lineno, path, *self.arguments(tree))
        return self.computed(tree)

    def computed(self, tree: ast.expr) -> Any:
        raise Refused(tree.lineno, f"`{ast.unparse(tree):.60}` is not a constant")

    def arguments(self, call: ast.Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = tuple(map(self.argument, call.args)), dict[str, Any]()
        for keyword in call.keywords:
            value = self.argument(keyword.value)
            if keyword.arg is None and not isinstance(value, dict):
                raise Refused(call.lineno, "`**` must be followed by a dict that is written out")
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        return args, kwargs

    def path(self, tree: ast.expr) -> str | None:
        match tree:
            case ast.Name(name) if name not in self.scope:
                if self.known is not None and name not in self.known:
                    raise UndefinedName(tree.lineno, f"`{name}` is not defined")
                return name
            case ast.Attribute(owner, name) if path := self.path(owner):
                return f"{path}.{name}"
        return None

    def _key(self, tree: ast.expr) -> Any:
        key = self.argument(tree)
        if isinstance(key, list | dict | slice | Build):
            raise Refused(tree.lineno, f"`{ast.unparse(tree):.60}` cannot be a dict key")
        return key


class FunctionParser(ArgumentParser):
    """Reads a graph or a subgraph. Nested calls become nodes of their own.

    `shared` has the names of the attributes and subgraphs, which any function may read.
    """

    def __init__(self, known: set[str], shared: set[str], lines: list[str]) -> None:
        super().__init__(known)
        self._shared = shared
        self._lines = lines
        self._nodes: list[Node] = []
        self._origin = ("", "", "")

    def parse(self, tree: ast.FunctionDef) -> Function:
        signature = tree.args
        if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.defaults:
            raise Refused(tree.lineno, f"`{tree.name}` may have only positional parameters, without defaults")
        params = tuple(param.arg for param in (*signature.posonlyargs, *signature.args))
        named = {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)}
        # The scope gets only the shared names that this function mentions, as a repro may have thousands of subgraphs.
        self.scope = {name: Var(name) for name in named & self._shared}
        self._namer = Namer([*params, *named])
        self._assigned = {*params, *self.scope}
        self.scope |= {name: Var(name) for name in params}
        *body, last = tree.body
        for statement in body:
            self._statement(statement)
        if not isinstance(last, ast.Return):
            raise Refused(last.lineno, f"`{tree.name}` must end with `return`")
        self._origin = self._comment(last)
        result = self.argument(last.value) if last.value else ()
        if tree.name == "graph":
            result = tuple(result) if isinstance(result, tuple | list) else (result,)
        return Function(tree.name, params, tuple(self._nodes), result)

    def computed(self, tree: ast.expr, name: str | None = None) -> Var:
        match tree:
            case ast.Call(callee) if path := self.path(callee):
                return self._add(name, path, *self.arguments(tree))
            case ast.Call(ast.Attribute(owner, method)):
                receiver = self.argument(owner)
                args, kwargs = self.arguments(tree)
                return self._add(name, f".{method}", (receiver, *args), kwargs)
            case ast.Call(ast.Name() as callee):
                args, kwargs = self.arguments(tree)
                return self._add(name, "operator.call", (self.argument(callee), *args), kwargs)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._add(name, _OPERATORS[type(op)], (self.argument(left), self.argument(right)))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._add(name, _OPERATORS[type(op)], (self.argument(operand),))
            case ast.Subscript(owner, index):
                return self._add(name, GETITEM, (self.argument(owner), self.argument(index)))
            case ast.Attribute(owner, attribute):
                return self._add(name, "getattr", (self.argument(owner), attribute))
        raise Refused(
            tree.lineno, f"`{ast.unparse(tree):.60}` is not straight-line code, which a graph must be"
        )

    def _statement(self, tree: ast.stmt) -> None:
        self._origin = self._comment(tree)
        match tree:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self.scope[name] = self._value(value, name)
            case ast.Assign([ast.Subscript(owner, index)], value):
                assigned = self.argument(value)
                self._add(None, SETITEM, (self.argument(owner), self.argument(index), assigned))
            case ast.Assign([ast.Tuple(targets)], value) if all(isinstance(t, ast.Name) for t in targets):
                whole = self.argument(value)
                for position, name in enumerate(map(ast.unparse, targets)):
                    self.scope[name] = self._add(name, GETITEM, (whole, position))
            case ast.AugAssign(ast.Name(name) as target, op, value):
                in_place = _OPERATORS[type(op)].replace(".", ".i").rstrip("_")
                self.scope[name] = self._add(name, in_place, (self.argument(target), self.argument(value)))
            case ast.Expr(value):
                self._value(value, None)
            case ast.Pass():
                pass
            case _:
                first_line = ast.unparse(tree).partition("\n")[0]
                raise Refused(
                    tree.lineno, f"`{first_line:.60}` is not straight-line code, which a graph must be"
                )

    def _value(self, tree: ast.expr, name: str | None) -> Any:
        negative_number = isinstance(tree, ast.UnaryOp) and isinstance(tree.operand, ast.Constant)
        is_call = isinstance(tree, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript)
        if (is_call and not negative_number) or (isinstance(tree, ast.Attribute) and not self.path(tree)):
            return self.computed(tree, name)
        return self.argument(tree)

    def _add(
        self, name: str | None, target: str, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Var:
        if name is None or name in self._assigned:
            name = self._namer(name or Node("", target).op)
        self._assigned.add(name)
        self._nodes.append(Node(name, target, args, kwargs or {}, *self._origin))
        return Var(name)

    def _comment(self, tree: ast.stmt) -> tuple[str, str, str]:
        line = self._lines[(tree.end_lineno or tree.lineno) - 1].encode()
        found = _COMMENT.fullmatch(line[tree.end_col_offset :].decode().rstrip())
        parts = found.groupdict("") if found else {}
        return parts.get("source", ""), parts.get("module", ""), parts.get("function", "")


def parse_argument(text: str) -> Any:
    return ArgumentParser().argument(ast.parse(text, mode="eval").body)


def _constant(line: int, callee: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plain = {"slice": slice, "float": float, "complex": complex}.get(callee)
    try:
        return plain(*args) if plain else Build(callee, args, kwargs)
    except (TypeError, ValueError):
        raise Refused(line, f"`{callee}` cannot take these arguments") from None
