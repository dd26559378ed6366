"""Passes that remove statements, or spell ours as a person would."""

import ast
import re

from torch_repro._reduce.source.tidying import subject_of
from torch_repro._reduce.source.view import Proposals, SourceView
from torch_repro._source import syntax
from torch_repro._source.case import COMPILE

# How the state was saved, and the public way to get the same.
_PUBLIC = (
    (r"(\w+)\._(forward_hook|forward_pre_hook)s\[\d+\] = (.+)", r"\1.register_\2(\3)"),
    (r"(\w+)\._buffers\[('\w+')\] = (.+)", r"\1.register_buffer(\2, \3)"),
    (r"(\w+)\._(?:parameters|modules)\['(\D\w*)'\] = (.+)", r"\1.\2 = \3"),
    (r"(\w+)\._modules\['\d+'\] = (.+)", r"\1.append(\2)"),
    (r"vars\((\w+)\)\['(\D\w*)'\] = (.+)", r"\1.\2 = \3"),
)


def drop_statements(view: SourceView) -> Proposals:
    """Drops statements of the set-up, then methods and the statements of functions, each from the last."""
    calls, statements = view.case.calls, syntax.statements_in(view.case.tree)
    read = set(syntax.names_read(view.case.tree))

    def is_needed(statement: ast.stmt) -> bool:
        # Such a statement goes by itself once nothing reads its name.
        defines = isinstance(statement, syntax.DEFINITIONS) or re.match(r"\w+ = ", ast.unparse(statement))
        is_shared = view.parents[statement] in (view.case.tree, calls)
        is_import = isinstance(statement, syntax.IMPORTS) and ast.unparse(statement) == "import torch"
        return is_import or bool(
            defines and is_shared and subject_of(statement) in read and is_once(statement)
        )

    def is_once(statement: ast.stmt) -> bool:
        start = f"{subject_of(statement)} = "
        return sum(ast.unparse(item).startswith(start) for item in calls.body) <= 1

    droppable = [
        item
        for item in reversed(statements)
        if item is not calls and COMPILE not in syntax.names_read(item) and not is_needed(item)
    ]
    yield from view.in_chunks(
        {view.name_of(item): {item: []} for item in droppable if view.is_in_calls(item)}
    )
    for item in droppable:
        if not view.is_in_calls(item) and not isinstance(item, ast.Pass):
            yield from view.proposal(view.name_of(item), {item: []})


def unwrap_blocks(view: SourceView) -> Proposals:
    """Replaces an `if`, a loop, a `with` or a `try` by one of its blocks."""
    for node in syntax.statements_in(view.case.tree):
        if not isinstance(node, syntax.DEFINITIONS):
            handlers = [handler.body for handler in getattr(node, "handlers", ())]
            blocks = [getattr(node, "body", []), getattr(node, "orelse", []), *handlers]
            for number, block in enumerate(filter(None, blocks)):
                yield from view.proposal(view.name_of(node, number), {node: block})
            if isinstance(node, ast.If) and node.orelse:
                without_else = syntax.changed(node, orelse=[])
                yield from view.proposal(view.name_of(node, "else"), {node: without_else})


def use_public_api(view: SourceView) -> Proposals:
    """Calls a constructor where an object was put together field by field, and the like."""
    body = view.case.calls.body
    for statement in body:
        text = ast.unparse(statement)
        for pattern, replacement in _PUBLIC:
            if found := re.fullmatch(pattern, text):
                yield from view.proposal(text, {statement: syntax.parse(found.expand(replacement)).body})
        if found := re.fullmatch(r"(\w+) = [\w.]+\.__new__\(([\w.]+)\)", text):
            name, cls = found.groups()
            own = [item for item in body if subject_of(item) == name and item is not statement]
            values = [
                (re.findall(r"\w+", ast.unparse(item.targets[0]))[-1], ast.unparse(item.value))
                for item in own
                if isinstance(item, ast.Assign)
            ]
            keywords = ", ".join(f"{key}={value}" for key, value in values)
            initializing = [item for item in own if "__init__" in ast.unparse(item)]
            tries = [("", initializing), (keywords, own), *((value, own) for _, value in values[:3])]
            for arguments, replaced in tries:
                # The arguments have been made by the time of the object's last statement.
                place = replaced[-1] if replaced and arguments else statement
                made = f"{name} = {cls}({arguments})"
                edits: syntax.Edits = {**{item: [] for item in [statement, *replaced]}, place: _parsed(made)}
                yield from view.proposal(made, edits)


def _parsed(text: str) -> list[ast.stmt]:
    try:
        return syntax.parse(text).body
    except SyntaxError:
        return []
