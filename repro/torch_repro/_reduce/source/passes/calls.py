"""Passes over which function is compiled, how often it is called, and what is compared afterwards."""

import ast

from torch_repro._case.settings import settings_of
from torch_repro._reduce.source.tidying import tidied
from torch_repro._reduce.source.view import Proposals, SourceView
from torch_repro._search.passes import propose
from torch_repro._source import syntax
from torch_repro._source.case import SourceCase, callee_of


def go_down_to_a_callee(view: SourceView) -> Proposals:
    """Compiles an inner function alone, with the arguments that it really got. The innermost are tried first."""
    if sum(isinstance(node, ast.FunctionDef) for node in view.nodes) <= 2:
        return
    for case in view.oracle.callees(view.case):
        smaller = case.with_tree(tidied(case.tree))
        yield propose(smaller.definitions_text, smaller)


def _yields(view: SourceView) -> list[ast.Yield]:
    return [node for node in syntax.walk(view.case.calls) if isinstance(node, ast.Yield)]


def drop_calls(view: SourceView) -> Proposals:
    """Drops a call, or keeps it only for what it leaves in Dynamo's cache."""
    statements = [view.statement_of(node) for node in reversed(_yields(view))]
    if len(statements) > 1:
        for number, statement in enumerate(statements):
            yield from view.proposal(
                view.name_of(statement, ("drop", number, len(statements))), {statement: []}
            )
        for node in _yields(view)[:-1]:
            if calls := [item for item in syntax.walk(node) if callee_of(item)]:
                yield from view.proposal(view.name_of(node, "unchecked"), {node: calls[0]})


def compare_less(view: SourceView) -> Proposals:
    """Compares only the result, or only one object, or only one attribute of it."""
    nodes = [node for node in _yields(view) if isinstance(node.value, ast.Tuple) and node.value.elts]
    tuples = [node.value for node in nodes if isinstance(node.value, ast.Tuple)]
    yield from view.proposal("result", {item: item.elts[0] for item in tuples})
    for text in dict.fromkeys(ast.unparse(part) for item in tuples for part in item.elts[1:]):
        kept = {item: [part for part in item.elts[1:] if ast.unparse(part) == text] for item in tuples}
        yield from view.proposal(
            text, {item: ast.Tuple([item.elts[0], *rest]) for item, rest in kept.items()}
        )


def drop_settings(view: SourceView) -> Proposals:
    for setting in settings_of(view.case.state):
        yield propose(setting, SourceCase(view.case.text, setting.dropped_from(view.case.state)))
