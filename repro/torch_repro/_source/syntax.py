"""Reads, edits and prints Python syntax trees in which each statement remembers the user's line that it came from."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)
# What replaces each node: another node, or in a list any number of them.
Edits = Mapping[Any, ast.AST | list[Any]]

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

_ORIGINS = "origins"
_ORIGIN_COMMENT = re.compile(r"# (.+:\d+)\s*")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def origins_of(node: ast.AST) -> tuple[str, ...]:
    """Returns the user's `file:line` of a statement. It has several if others were merged into it."""
    return getattr(node, _ORIGINS, ())


def with_origins(node: Node, origins: Iterable[str]) -> Node:
    setattr(node, _ORIGINS, tuple(dict.fromkeys(origins)))
    return node


def statements_in(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in walk(tree) if isinstance(node, ast.stmt)]


def walk(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes in the order of the text, which `ast.walk` does not."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += reversed(list(ast.iter_child_nodes(current)))


def parse(text: str) -> ast.Module:
    """Parses code, and takes each statement's origins from the comment on its lines."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    if "#" not in text:
        return tree
    comments = {
        token.start[0]: found[1]
        for token in tokenize.generate_tokens(io.StringIO(text).readline)
        if token.type == tokenize.COMMENT and (found := _ORIGIN_COMMENT.fullmatch(token.string))
    }
    for statement in statements_in(tree):
        # A formatter may have moved the comment to the last line of a long statement.
        body = getattr(statement, "body", None)
        last = body[0].lineno - 1 if body else statement.end_lineno or 0
        if line := next((n for n in range(statement.lineno, last + 1) if n in comments), None):
            with_origins(statement, comments[line].split(", "))
    return tree


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def unparse(tree: ast.Module, *, origins: bool = True) -> str:
    """Prints a module with one statement to a line, and two blank lines around each top-level definition."""
    text, previous = "", None
    for statement in ast.fix_missing_locations(tree).body:
        if previous:
            apart = isinstance(previous, DEFINITIONS) or isinstance(statement, DEFINITIONS)
            after_imports = isinstance(previous, IMPORTS) and not isinstance(statement, IMPORTS)
            text += "\n\n" if apart else "\n" if after_imports else ""
        text += ast.unparse(statement) + "\n"
        previous = statement
    if not origins:
        return text
    lines = text.split("\n")
    for ours, printed in zip(statements_in(tree), statements_in(parse(text)), strict=True):
        if origins_of(ours):
            lines[printed.lineno - 1] += f"  # {', '.join(origins_of(ours))}"
    return "\n".join(lines)


def with_double_quotes(text: str) -> str:
    """Respells the plain strings in code that `unparse` has printed, as most formatters would."""
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.STRING and re.fullmatch(r"'[^'\"\\]*'", token.string):
            (row, start), (_, end) = token.start, token.end
            line = lines[row - 1]
            lines[row - 1] = f'{line[:start]}"{token.string[1:-1]}"{line[end:]}'
    return "\n".join(lines)


def changed(node: Node, **fields: Any) -> Node:
    """Returns a node with other values for some fields. It shares the rest, so that edits of those still apply."""
    return with_origins(type(node)(**dict(ast.iter_fields(node)) | fields), origins_of(node))


def edited(node: Node, edits: Edits) -> Node:
    """Returns a copy of a tree with some nodes replaced. Edits inside a replacement are made too."""
    copy: Node = _edited(node, edits)
    return copy


def _edited(value: Any, edits: Edits) -> Any:
    if isinstance(value, list):
        parts = (_edited(item, edits) for item in value)
        return [item for part in parts for item in (part if isinstance(part, list) else [part])]
    if not isinstance(value, ast.AST):
        return value
    if value in edits:
        return _edited(edits[value], {node: new for node, new in edits.items() if node is not value})
    copy = type(value)(**{name: _edited(field, edits) for name, field in ast.iter_fields(value)})
    if getattr(copy, "body", None) == [] and not isinstance(copy, ast.Module):
        copy.body = [ast.Pass()]  # type: ignore[attr-defined]
    return with_origins(copy, origins_of(value)) if origins_of(value) else copy


def root_name(node: ast.AST) -> str | None:
    """Returns `a` for `a`, `a.b`, `a[0].b()` and the like, and for `vars(a)`."""
    match node:
        case ast.Name(name):
            return name
        case ast.Call(ast.Name("vars"), [inner]):
            return root_name(inner)
        case ast.Attribute(inner) | ast.Subscript(inner) | ast.Call(inner):
            return root_name(inner)
    return None


def names_read(node: ast.AST) -> list[str]:
    return [
        item.id for item in walk(node) if isinstance(item, ast.Name) and not isinstance(item.ctx, ast.Store)
    ]


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def global_uses(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """Yields each use of a name that no function around it binds, so that it is a global or a builtin."""
    if isinstance(node, ast.Name) and node.id not in local:
        yield node
    inside: list[Any] = []
    bound = local
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        inside = node.body if isinstance(node.body, list) else [node.body]
        declared = {
            name for item in _own_nodes(inside) if isinstance(item, ast.Global) for name in item.names
        }
        bound = (local | {arg.arg for arg in parameters_of(node.args)} | _names_bound(inside)) - declared
    elif isinstance(node, _COMPREHENSIONS):
        yield from global_uses(node.generators[0].iter, local)
        inside = list(ast.iter_child_nodes(node))
        bound = local | _names_bound([generator.target for generator in node.generators])
    for child in ast.iter_child_nodes(node):
        yield from global_uses(child, bound if child in inside else local)


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    starred = [item for item in (arguments.vararg, arguments.kwarg) if item]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *starred]


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields the nodes of one scope, without the insides of the scopes in it."""
    for node in nodes:
        yield node
        if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
            yield from _own_nodes(ast.iter_child_nodes(node))


def _names_bound(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    for node in _own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(imported_name(node))
        elif isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)) and node.name:
            names.add(node.name)
    return names


def names_defined(tree: ast.AST) -> set[str]:
    """Returns the name of every function, class, parameter and variable that the code defines, in any scope."""
    names: set[str] = set()
    for node in walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, (*DEFINITIONS, ast.ExceptHandler)) and node.name:
            names.add(node.name)
    return names
