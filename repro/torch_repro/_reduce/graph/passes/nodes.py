"""Passes that cut operations out, and feed the rest with their real values."""

import itertools
from collections.abc import Collection, Sequence

from torch_repro._case.case import Case
from torch_repro._case.cut import cut, followers, mode_changes
from torch_repro._case.graph import Node
from torch_repro._case.higher_order import bodies_of
from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import Proposal, chunks


def callers_of(case: Case, names: Collection[str]) -> set[str]:
    """Returns the nodes of the graph itself that have these names, or call a subgraph with such a node."""

    def holds(node: Node) -> bool:
        return node.name in names or any(
            holds(inner) for body in bodies_of(case, node) for inner in body.nodes
        )

    return {node.name for node in case.graph.nodes if holds(node)}


def remove_chunks(view: GraphView) -> Proposals:
    """Removes halves of the graph, then quarters and so on.

    Removing a half keeps a window, and smaller chunks spare operations that lie far apart.
    """
    modes = mode_changes(view.case.graph, view.trace)
    names = [name for name in _removable_nodes(view) if name not in modes]
    for chunk in list(chunks(names, smallest=2))[1:]:
        yield _without(view, chunk)


def remove_lines(view: GraphView) -> Proposals:
    """Removes halves of the source lines, then quarters and so on, down to single lines."""
    removable = set(_removable_nodes(view)) - mode_changes(view.case.graph, view.trace)
    lines: dict[tuple[str, str], list[str]] = {}
    for node in view.case.graph.nodes:
        if node.name in removable:
            lines.setdefault((node.source or node.name, node.module), []).append(node.name)
    for chunk in list(chunks(list(lines)))[1:]:
        yield _without(view, [name for line in chunk for name in lines[line]])


def remove_operations(view: GraphView) -> Proposals:
    if len(names := _removable_nodes(view)) > 1:
        for name in reversed(names):
            yield _without(view, [name])


def remove_regions(view: GraphView) -> Proposals:
    """Removes calls that change a mode, all at once and then in pairs: entering one often needs leaving it."""
    modes = mode_changes(view.case.graph, view.trace)
    if len(calls := [name for name in _removable_nodes(view) if name in modes]) > 1:
        for group in [calls, *itertools.pairwise(calls)]:
            yield _without(view, group)


def _removable_nodes(view: GraphView) -> list[str]:
    following = followers(view.case.graph, view.trace) if len(view.case.graph.nodes) > 1 else {}
    return [node.name for node in view.case.graph.nodes if node.name not in following]


def _without(view: GraphView, names: Sequence[str]) -> Proposal[Case]:
    return Proposal(
        frozenset(names), cut(view.case, view.trace, set(_removable_nodes(view)).difference(names))
    )
