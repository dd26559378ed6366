"""Computes a digest of the code in repro.py that does not depend on its formatting."""

import ast
import functools
import hashlib
import itertools
import warnings
from typing import Any

# These AST fields record how something was spelled, or follow from where it stands.
_IGNORED_FIELDS = ("kind", "type_comment", "type_ignores", "ctx")


@functools.lru_cache(maxsize=16)
def code_digest(source: str) -> str:
    """Returns a digest that ignores comments, docstrings, quotes, line breaks and the order of imports.

    Every later release must give the same digest, on every Python. `ast.dump` does not promise that.
    """
    try:
        text = _canonical(tree) if (tree := syntax_tree(source)) else source
    except RecursionError:
        text = source
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def syntax_tree(source: str) -> ast.Module | None:
    """Parses `source`, or returns None if it is not Python. The syntax error is reported when the repro is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_docstring(statement: ast.AST) -> bool:
    """Says whether a statement is a bare string. Its position does not matter, as a licence may be written as one."""
    match statement:
        case ast.Expr(ast.Constant(str())):
            return True
    return False


def _canonical(value: Any) -> str:
    match value:
        case ast.Constant(constant):
            return hex(constant) if type(constant) is int else ascii(constant)
        case ast.JoinedStr(parts):
            # Some versions of Python put empty strings between the parts.
            return "f" + _canonical([part for part in parts if getattr(part, "value", None) != ""])
        case ast.Delete([ast.Tuple(targets)]):
            # A formatter brackets a long list of them.
            return _canonical(ast.Delete(targets))
        case ast.AST():
            # Newer versions of Python add fields, which are empty in code that older ones can read.
            fields = [(key, item) for key, item in ast.iter_fields(value) if item is not None and item != []]
            inside = ",".join(
                f"{key}={_canonical(item)}" for key, item in fields if key not in _IGNORED_FIELDS
            )
            return f"{type(value).__name__}({inside})"
        case list():
            return f"[{','.join(_canonical_items(value))}]"
    return ascii(value)


def _canonical_items(values: list[Any]) -> list[str]:
    items: list[str] = []
    code = (value for value in values if not is_docstring(value))
    for are_imports, run in itertools.groupby(
        code, lambda value: isinstance(value, ast.Import | ast.ImportFrom)
    ):
        if are_imports:
            items += sorted({name for statement in run for name in _imported_names(statement)})
        else:
            items += map(_canonical, run)
    return items


def _imported_names(statement: ast.Import | ast.ImportFrom) -> list[str]:
    # Each name gets its own entry, as an import sorter may split or join statements.
    origin = "." * statement.level + (statement.module or "") if isinstance(statement, ast.ImportFrom) else ""
    return [ascii(f"from {origin} import {alias.name} as {alias.asname}") for alias in statement.names]
