"""Recovers the original text of a format 1 repro.py after a formatter has run or a header has been added.

Format 1 digests cover the raw text. The layout here is the one that format 1 was written in, and never changes.
A recovered text is only a guess until its digest matches. It keeps every statement, so a real edit never matches.
"""

import ast
import contextlib
import io
import json
import re
import sys
import tokenize
from collections.abc import Iterator

from torch_repro._store.code_digest import is_docstring, syntax_tree

_TITLE_END = "Run: python repro.py"
_OUR_IMPORT = "from torch_repro import v1"
_MAIN = 'if __name__ == "__main__":\n    v1.main(__file__)'
_ORIGIN = re.compile(r"# (.+:\d+( in .+)?|in \S+)")


def earlier_texts(source: str) -> Iterator[str]:
    """Yields guesses at the text that `source` had when it was written, the likeliest first."""
    yield source
    for reflowed, copied_code_too in ((False, False), (True, False), (True, True)):
        with contextlib.suppress(RecursionError, ValueError, tokenize.TokenError):
            if tree := syntax_tree(source):
                yield _Layout(source, reflowed, copied_code_too).module(tree)


class _Layout:
    """Prints a module in format 1's layout.

    Each statement keeps its own spelling, unless `reflowed` says that a formatter has rewritten the lines.
    Code copied from the user's program had their layout, which `copied_code_too` guesses to be one statement a line.
    """

    def __init__(self, source: str, reflowed: bool, copied_code_too: bool) -> None:
        self._reflowed, self._copied_code_too = reflowed, copied_code_too
        self._lines = source.split("\n")
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        comments = (token for token in tokens if token.type == tokenize.COMMENT)
        self._origins = {
            token.start[0]: token.string for token in comments if _ORIGIN.fullmatch(token.string)
        }

    def module(self, tree: ast.Module) -> str:
        title, modules, blocks = "", set(), []
        for statement in tree.body:
            match statement:
                case ast.Expr(ast.Constant(str(text))):
                    title = text if text.endswith(_TITLE_END) else title
                case ast.Import(names) if not any(alias.asname for alias in names):
                    modules |= {alias.name for alias in names}
                case ast.ImportFrom() if ast.unparse(statement) == _OUR_IMPORT:
                    pass
                case ast.If() if ast.unparse(statement) == _MAIN.replace('"', "'"):
                    blocks.append(_MAIN)
                case ast.FunctionDef(name) if name in ("graph", "inputs") or name.startswith("subgraph_"):
                    blocks.append(self._function(statement))
                case _ if self._copied_code_too:
                    blocks.append(ast.unparse(_Spelling(is_graph=False).visit(statement)))
                case _:
                    blocks.append(self._as_written(statement))
        ordered = sorted(
            modules, key=lambda name: (name not in sys.stdlib_module_names, name != "torch", name)
        )
        head = [f'"""{title}"""', "", *(f"import {name}" for name in ordered), _OUR_IMPORT]
        return "\n\n\n".join(["\n".join(head), *blocks]) + "\n"

    def _as_written(self, statement: ast.stmt) -> str:
        first = min(part.lineno for part in [statement, *getattr(statement, "decorator_list", [])])
        return "\n".join(self._lines[first - 1 : statement.end_lineno]).rstrip()

    def _function(self, function: ast.FunctionDef) -> str:
        if function.decorator_list:
            return self._as_written(function)
        lines = [f"def {function.name}({ast.unparse(function.args)}):"]
        is_graph = function.name != "inputs"
        for statement in (item for item in function.body if not is_docstring(item)):
            rows = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
            origin = next((self._origins[row] for row in rows if is_graph and row in self._origins), "")
            lines.append(f"    {self._statement(statement, is_graph)}  {origin}".rstrip())
        return "\n".join(lines)

    def _statement(self, statement: ast.stmt, is_graph: bool) -> str:
        if self._reflowed or statement.end_lineno != statement.lineno:
            return ast.unparse(_Spelling(is_graph).visit(statement))
        line = self._lines[statement.lineno - 1].encode()
        return line[statement.col_offset : statement.end_col_offset].decode()


class _Spelling(ast.NodeTransformer):
    """Makes `ast.unparse` spell code as format 1 did. An `ast.Name` carries text that is to be printed verbatim."""

    def __init__(self, is_graph: bool) -> None:
        self._is_graph = is_graph

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str):
            return node
        return ast.Name('"' + "".join(map(_escaped, node.value)) + '"')

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(args=[ast.GeneratorExp() as only], keywords=[]):
                node.args = [ast.Name(ast.unparse(only)[1:-1])]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if self._is_graph and isinstance(node.op, ast.Pow) and isinstance(node.left, ast.Constant):
            node.left = ast.Name(f"({node.left.value!r})")
        return node


def _escaped(char: str) -> str:
    if char in '"\\':
        return json.dumps(char)[1:-1]
    return char if char.isprintable() else ascii(char)[1:-1]
