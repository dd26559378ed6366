"""Finds the syntax tree of a live function, without what does not affect a call of it."""

import ast
import functools
import linecache
from types import CodeType

from torch_repro._source import syntax
from torch_repro._store.code_digest import is_docstring
from torch_repro._torch.case.from_fx import source_line
from torch_repro._torch.case.user_code import UnsavableError

# The name of the file, and of the module, under which a replay runs a case's text.
CASE_MODULE = "torch_repro_source_case"
CASE_FILE = f"{CASE_MODULE}.py"

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definition_of(code: CodeType) -> ast.FunctionDef:
    """Returns a copy of the code's definition, without docstrings and annotations. A lambda becomes a `def`."""
    file = code.co_filename
    candidates = _functions_by_line(file, "".join(linecache.getlines(file))).get(code.co_firstlineno, [])
    candidates = [node for node in candidates if getattr(node, "name", "<lambda>") == code.co_name]
    if len(candidates) > 1:
        candidates = [node for node in candidates if _holds_instructions(node, code)][-1:]
    if not candidates or isinstance(found := candidates[0], ast.AsyncFunctionDef):
        raise UnsavableError(f"the source of {code.co_qualname} cannot be read")
    if isinstance(found, ast.Lambda):
        body = syntax.with_origins(ast.Return(found.body), syntax.origins_of(found))
        found = ast.parse("def function(): pass").body[0]  # type: ignore[assignment]
        assert isinstance(found, ast.FunctionDef)
        found.args, found.body = candidates[0].args, [body]
        while found.name in syntax.names_read(body):
            found.name += "_"
    return _without_annotations(found)


@functools.lru_cache(maxsize=64)
def _functions_by_line(file: str, text: str) -> dict[int, list[_Function]]:
    try:
        tree = syntax.parse(text)
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, list[_Function]] = {}
    name = " ".join(source_line(file, "").split())
    statement: ast.AST = tree
    for node in syntax.walk(tree):
        statement = node if isinstance(node, ast.stmt) else statement
        if isinstance(node, ast.stmt | ast.Lambda):
            # A case's text already says where each line came from.
            origins = syntax.origins_of(statement) if file == CASE_FILE else [f"{name}{node.lineno}"]
            syntax.with_origins(node, origins)
        if isinstance(node, _Function):
            first = min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])
            found.setdefault(first, []).append(node)
    return found


def _holds_instructions(node: _Function, code: CodeType) -> bool:
    """Tells apart lambdas that start on one line."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    positions = [(line, column) for line, _, column, last in code.co_positions() if line and column and last]
    return all(start <= position <= end for position in positions)


def _without_annotations(function: ast.FunctionDef) -> ast.FunctionDef:
    """Annotations name types that a replay would otherwise have to define. A local class keeps those of its fields."""
    edits: dict[ast.AST, ast.AST | list[ast.AST]] = {}
    fields = {item for node in ast.walk(function) if isinstance(node, ast.ClassDef) for item in node.body}
    for node in ast.walk(function):
        if is_docstring(node):
            edits[node] = []
        elif isinstance(node, ast.AnnAssign) and node not in fields:
            assignment = node.value and ast.Assign([node.target], node.value)
            edits[node] = syntax.with_origins(assignment, syntax.origins_of(node)) if assignment else []
    copy = syntax.edited(function, edits)
    for node in ast.walk(copy):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = None
    return copy
