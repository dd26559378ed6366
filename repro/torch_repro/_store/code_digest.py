"""What repro.py does, apart from how it is laid out."""

import ast
import functools
import hashlib
import itertools
import warnings
from typing import Any

# These record how something was spelled, or follow from where it stands.
_SPELLING = ("kind", "type_comment", "type_ignores", "ctx")


@functools.lru_cache(maxsize=16)
def code_digest(source: str) -> str:
    """The same after any change of comments, docstrings, quotes, line breaks or the order of imports.

    Every later release must give the same digest, on every Python. `ast.dump` does not promise that.
    """
    try:
        text = _written(tree) if (tree := syntax_tree(source)) else source
    except RecursionError:
        text = source
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def syntax_tree(source: str) -> ast.Module | None:
    """None for text that is not Python, which whoever runs the repro will be told about."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_docstring(statement: ast.AST) -> bool:
    """Any string that stands alone counts, as a licence may be written as one."""
    match statement:
        case ast.Expr(ast.Constant(str())):
            return True
    return False


def _written(value: Any) -> str:
    match value:
        case ast.Constant(constant):
            return hex(constant) if type(constant) is int else ascii(constant)
        case ast.JoinedStr(parts):
            # Some versions of Python put empty strings between the parts.
            return "f" + _written([part for part in parts if getattr(part, "value", None) != ""])
        case ast.Delete([ast.Tuple(targets)]):
            # A formatter brackets a long list of them.
            return _written(ast.Delete(targets))
        case ast.AST():
            # Newer versions of Python add fields, which are empty in code that older ones can read.
            fields = [(key, item) for key, item in ast.iter_fields(value) if item is not None and item != []]
            inside = ",".join(f"{key}={_written(item)}" for key, item in fields if key not in _SPELLING)
            return f"{type(value).__name__}({inside})"
        case list():
            return f"[{','.join(_items(value))}]"
    return ascii(value)


def _items(values: list[Any]) -> list[str]:
    items: list[str] = []
    code = (value for value in values if not is_docstring(value))
    for are_imports, run in itertools.groupby(
        code, lambda value: isinstance(value, ast.Import | ast.ImportFrom)
    ):
        if are_imports:
            items += sorted({name for statement in run for name in _imported(statement)})
        else:
            items += map(_written, run)
    return items


def _imported(statement: ast.Import | ast.ImportFrom) -> list[str]:
    """One entry for each name, as a sorter may split or join statements."""
    origin = "." * statement.level + (statement.module or "") if isinstance(statement, ast.ImportFrom) else ""
    return [ascii(f"from {origin} import {alias.name} as {alias.asname}") for alias in statement.names]
