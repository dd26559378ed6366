"""Removes the code that a case's calls cannot reach. Every proposal goes through this, so a pass need not clean up."""

import ast
import re

from torch_repro._source import syntax
from torch_repro._source.case import CALLS, COMPILE

# A definition with such a decorator matters even if nothing names it.
_REGISTERS = re.compile(r"register|custom_op|library|triton_op")


def tidied(tree: ast.Module) -> ast.Module:
    calls = next((item for item in tree.body if getattr(item, "name", "") == CALLS), None)
    if not isinstance(calls, ast.FunctionDef):
        return tree
    statements = [*(item for item in tree.body if item is not calls), *calls.body]
    variables = {item.targets[0].id for item in statements if _is_variable(item)}  # type: ignore[attr-defined]
    variables |= {item.name for item in statements if isinstance(item, syntax.DEFINITIONS)}
    about: dict[str | None, list[ast.stmt]] = {}
    for statement in statements:
        about.setdefault(subject if (subject := subject_of(statement)) in variables else None, []).append(
            statement
        )
    pending, live, kept = list(about.get(None, [])), set[str](), set[ast.stmt]()
    while pending:
        kept.add(statement := pending.pop())
        for name in {
            use.id for use in syntax.global_uses(statement) if not isinstance(use.ctx, ast.Store)
        } - live:
            live.add(name)
            pending += about.get(name, [])
    edits: dict[ast.AST, ast.AST | list[ast.AST]] = {item: [] for item in statements if item not in kept}
    defined = {use.id for item in kept if item not in calls.body for use in syntax.global_uses(item)}
    for node in syntax.statements_in(tree):
        if isinstance(node, syntax.IMPORTS) and node in tree.body:
            edits |= (
                {} if syntax.imported_name(node.names[0]) in live or _may_register(node, tree) else {node: []}
            )
        elif isinstance(node, ast.Global) and node in calls.body:
            names = [name for name in node.names if name in defined and name in variables]
            edits[node] = ast.Global(names) if names else []
        elif isinstance(node, ast.Pass):
            edits[node] = []
    return syntax.edited(tree, edits)


def _is_variable(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)


def subject_of(statement: ast.stmt) -> str | None:
    """Returns the name that a statement defines or changes, if it does nothing else."""
    if isinstance(statement, syntax.DEFINITIONS):
        return (
            None
            if _REGISTERS.search(" ".join(map(ast.unparse, statement.decorator_list)))
            else statement.name
        )
    if COMPILE in syntax.names_read(statement):
        return None
    match statement:
        case ast.Assign([target]) | ast.Delete([target]):
            return syntax.root_name(target)
        case ast.Expr(ast.Call(ast.Attribute(attr=method), [ast.Name(first), *_])) if _takes_its_object(
            statement
        ):
            return first if method else None
        case ast.Expr(ast.Call(function)):
            return syntax.root_name(function)
    return None


def _takes_its_object(statement: ast.stmt) -> bool:
    """Whether the statement calls a base class's method, as in `dict.update(table, ...)`."""
    return bool(
        re.match(r"[\w.]+\.__(init|setattr)__\(|(dict|list|set|collections\.\w+)\.", ast.unparse(statement))
    )


def _may_register(statement: ast.stmt, tree: ast.Module) -> bool:
    """A module may be imported only for the operators that it registers. The script itself needs torch."""
    text = ast.unparse(statement)
    uses_operators = any(isinstance(node, ast.Attribute) and node.attr == "ops" for node in ast.walk(tree))
    return text == "import torch" or (isinstance(statement, ast.Import) and uses_operators)
