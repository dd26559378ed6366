"""Passes that change what reads what, and drop what is then unread."""

import functools
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case, picked_from
from torch_repro._case.cut import without_aten_positions
from torch_repro._case.edit import bypassed, without_dead_nodes, without_unused
from torch_repro._case.graph import Function, Node, Var, variables
from torch_repro._case.higher_order import operator_of
from torch_repro._case.trace import Plain, TracedTensor
from torch_repro._reduce.graph.passes.proposal import Edit, Proposals, in_chunks
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import Proposal, chunks, propose


def bypass_chunks(view: GraphView) -> Proposals:
    """Replaces many operations at once, each with an operand of the same shape and dtype.

    This shortens a chain between two operations that must stay connected.
    """
    graph = view.case.graph
    if len(graph.node_names) <= 2:
        return
    shortcuts = {}
    for node in graph.nodes:
        alike = [
            name
            for name in node.operands
            if (found := _shape_and_dtype(view, name)) and found == _shape_and_dtype(view, node.name)
        ]
        if alike:
            # A computed operand is preferred to an input, as it keeps the chain connected.
            shortcuts[node.name] = next((name for name in alike if name in graph.node_names), alike[0])
    for chunk in chunks(list(shortcuts), smallest=2):
        yield Proposal(
            frozenset(chunk), _tidied(view, bypassed(graph, {n: Var(shortcuts[n]) for n in chunk}))
        )


def bypass_operations(view: GraphView) -> Proposals:
    graph = view.case.graph
    if len(graph.nodes) > 1:
        for node in graph.nodes:
            for name in node.operands:
                if _shape_and_dtype(view, node.name) and _shape_and_dtype(view, name):
                    yield propose((node.name, name), _tidied(view, bypassed(graph, {node.name: Var(name)})))


def drop_outputs(view: GraphView) -> Proposals:
    """Drops outputs, and the operations that only they need."""
    graph = view.case.graph
    if len(graph.result) > 1 or view.trace.writes:
        for chunk in chunks(range(len(graph.result))):
            result = tuple(item for position, item in enumerate(graph.result) if position not in chunk)
            edits = frozenset(repr(graph.result[position]) for position in chunk)
            yield Proposal(edits, _tidied(view, replace(graph, result=result)))


def shorten_lists(view: GraphView) -> Proposals:
    """Drops items from the tensor lists of `cat`, `stack` and `_foreach_` calls, alike in each list of a call.

    A higher-order operator's lists must match its bodies, and a shorter one gives an error that is no bug.
    """
    graph = view.case.graph
    for node in (node for node in graph.nodes if not operator_of(node)):
        lists = [
            item
            for item in node.args
            if isinstance(item, list | tuple) and any(map(view.trace.has_tensor, variables(item)))
        ]
        length = len(lists[0]) if lists else 0
        for chunk in list(chunks(range(length)))[1:]:
            kept = [position for position in range(length) if position not in chunk]
            if shorter := _with_positions(graph, node, length, kept):
                yield Proposal(
                    frozenset((node.name, repr(lists[0][n])) for n in chunk), _tidied(view, shorter)
                )


def drop_keywords(view: GraphView) -> Proposals:
    def drop(name: str, keyword: str, case: Case) -> Case:
        nodes = [
            replace(node, kwargs={k: v for k, v in node.kwargs.items() if (node.name, k) != (name, keyword)})
            for node in case.graph.nodes
        ]
        return replace(case, graph=replace(case.graph, nodes=tuple(nodes)))

    edits: dict[Hashable, Edit] = {
        (node.name, keyword): functools.partial(drop, node.name, keyword)
        for node in view.case.graph.nodes
        for keyword in node.kwargs
    }
    return in_chunks(view.case, edits)


def _with_positions(graph: Function, node: Node, length: int, kept: list[int]) -> Function | None:
    """Keeps only these positions of the node's lists. Returns None if another operation reads a lost result."""

    def shorten(item: Any) -> Any:
        in_step = isinstance(item, list | tuple) and len(item) == length
        return type(item)(item[position] for position in kept) if in_step else item

    picks = {n.name: n for n in graph.nodes if "foreach" in node.op and picked_from(n) == node.name}
    lost = {name for name, pick in picks.items() if pick.args[1] not in kept}
    changed = {
        name: replace(p, args=(p.args[0], kept.index(p.args[1])))
        for name, p in picks.items()
        if name not in lost
    }
    changed[node.name] = replace(node, args=tuple(map(shorten, node.args)))
    nodes = tuple(changed.get(other.name, other) for other in graph.nodes if other.name not in lost)
    result = tuple(item for item in graph.result if not (isinstance(item, Var) and item.name in lost))
    shorter = replace(graph, nodes=nodes, result=result)
    return shorter if lost.isdisjoint(shorter.used) else None


def _shape_and_dtype(view: GraphView, name: str) -> tuple[Any, ...] | None:
    value = view.trace.values.get(name)
    return (value.layout.shape, value.layout.dtype) if isinstance(value, TracedTensor) else None


def _tidied(view: GraphView, graph: Function) -> Case:
    trace = view.trace
    pure = {n.name for n in graph.nodes if n.name not in trace.writes and trace.values[n.name] != Plain(None)}
    result = tuple(item for position, item in enumerate(graph.result) if item not in graph.result[:position])
    graph = without_dead_nodes(replace(graph, result=result), pure)
    return without_aten_positions(without_unused(replace(view.case, graph=graph)))
