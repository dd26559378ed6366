"""Passes that make one expression smaller."""

import ast
from collections.abc import Iterator

from torch_repro._reduce.source.view import Proposals, SourceView
from torch_repro._source import syntax
from torch_repro._source.case import callee_of

_OPERATORS = (
    ast.BinOp,
    ast.BoolOp,
    ast.UnaryOp,
    ast.IfExp,
    ast.Subscript,
    ast.Attribute,
    ast.Call,
    ast.Tuple,
)


def _editable(view: SourceView) -> list[ast.expr]:
    """Returns the expressions that are read, without what names a library's function or makes a saved tensor."""
    saved = {part for tensor in view.case.saved_tensors for part in ast.walk(tensor.call)}
    return [
        node
        for node in view.nodes
        if isinstance(node, ast.expr)
        and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        and node not in saved
        and getattr(view.parents[node], "func", None) is not node
        and not any(isinstance(item, ast.JoinedStr | ast.pattern) for item in view.ancestors(node))
    ]


def _operands(node: ast.AST, modules: set[str]) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.keyword) or child is getattr(node, "func", None):
            yield from _operands(child, modules)
        elif isinstance(child, ast.expr) and not isinstance(child, ast.Slice | ast.Starred):
            is_librarys = isinstance(child, ast.Name | ast.Attribute) and syntax.root_name(child) in modules
            yield from [] if is_librarys else [child]


def keep_an_operand(view: SourceView) -> Proposals:
    """Replaces `a + b`, `f(a)` or `a.f()` by `a`."""
    modules = {syntax.imported_name(node) for node in view.nodes if isinstance(node, ast.alias)}
    for node in _editable(view):
        if (
            isinstance(node, _OPERATORS)
            and not callee_of(node)
            and not isinstance(view.parents[node], ast.Yield)
        ):
            for number, operand in enumerate(_operands(node, modules)):
                if not (isinstance(operand, ast.Constant) and view.is_in_calls(node)):
                    yield from view.proposal(view.name_of(node, number), {node: operand})


def drop_items(view: SourceView) -> Proposals:
    """Drops items of containers, arguments of calls, decorators and base classes."""
    editable = set(_editable(view))
    for node in view.nodes:
        if isinstance(node, ast.Dict) and node in editable:
            pairs = [(key, value) for key, value in zip(node.keys, node.values, strict=True) if key]
            yield from view.in_chunks({view.name_of(pair[0]): {part: [] for part in pair} for pair in pairs})
            continue
        items: list[ast.AST] = [*getattr(node, "decorator_list", ()), *getattr(node, "bases", ())]
        if node in editable:
            items += [*getattr(node, "elts", ()), *getattr(node, "keywords", ())]
            items += node.args[1:] if isinstance(node, ast.Call) else []
        items += node.items if isinstance(node, ast.With) and len(node.items) > 1 else []
        # The values of a tensor or of a generator's state are no use one by one.
        if len(items) <= 64:
            yield from view.in_chunks({view.name_of(item): {item: []} for item in items})


def replace_by_values(view: SourceView) -> Proposals:
    """Replaces an expression by the value that it had in plain Python, or by a tensor like that."""
    for node in _editable(view):
        is_compiled = any(callee_of(part) for part in ast.walk(node))
        if (value := view.values.get(node)) and not is_compiled:
            code = f"torch.ones({value.code})" if value.is_tensor else value.code
            # A tensor that is passed in is the plainer form of one that is made inside.
            if not (value.is_tensor and isinstance(node, ast.Name)):
                yield from view.proposal(view.name_of(node), {node: syntax.expression(code)})
