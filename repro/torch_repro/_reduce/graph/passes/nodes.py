"""Passes that cut operations out, and feed the rest with their real values."""

import itertools
from collections.abc import Collection, Sequence

from torch_repro._case.case import Case
from torch_repro._case.causes import stretches
from torch_repro._case.cut import cut, followers, mode_changes
from torch_repro._case.graph import Node
from torch_repro._case.regions import Inlined
from torch_repro._reduce.graph.passes.proposal import GraphPass, Proposals
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import Proposal, chunks, propose

_DISTANCES = (1, 2, 4, 8)
_FEW_SUSPECTS = 4


def focus_on(suspects: Collection[str]) -> GraphPass:
    def keep_suspects(view: GraphView) -> Proposals:
        """The nodes that the evidence points at, then more and more of what is around them."""
        inlined = Inlined.of(view.case)
        view = view.of(inlined.case)
        case, everything = view.case, {node.name for node in view.case.graph.nodes}
        core = callers_of(case, suspects)
        if not core:
            return
        written_with = {
            name for stretch in stretches(case) if not core.isdisjoint(stretch) for name in stretch
        }
        around, regions = set(core), [core, written_with]
        if len(core) > _FEW_SUSPECTS:
            # A fused kernel holds the work of several modules, and the smallest are quick to try.
            parts = filter(None, (core.intersection(stretch) for stretch in stretches(case)))
            regions += sorted(parts, key=len)[:_FEW_SUSPECTS]
        for distance in range(1, _DISTANCES[-1] + 1):
            links = [
                (node.name, name) for node in case.graph.nodes for name in node.operands if name in everything
            ]
            around = around.union(*(link for link in links if not around.isdisjoint(link)))
            regions += [around] if distance in _DISTANCES else []
        for region in sorted(regions, key=len):
            for kept in (region, region | mode_changes(view.case.graph, view.trace)):
                # The suspects are always tried alone, as the rest may hold another bug for the search to slide to.
                if region is core or len(kept) <= len(everything) / 2:
                    yield propose(frozenset(kept), part := cut(case, view.trace, kept))
                    if inlined.within:
                        yield propose(("in regions", frozenset(kept)), inlined.restored(part))

    return keep_suspects


def callers_of(case: Case, names: Collection[str]) -> set[str]:
    """The nodes of the graph itself that have these names, or call a subgraph with such a node."""

    def holds(node: Node) -> bool:
        bodies = (case.subgraphs[name] for name in node.operands if name in case.subgraphs)
        return node.name in names or any(holds(inner) for body in bodies for inner in body.nodes)

    return {node.name for node in case.graph.nodes if holds(node)}


def remove_chunks(view: GraphView) -> Proposals:
    """Removing a half keeps a window, and smaller chunks spare operations that lie far apart."""
    modes = mode_changes(view.case.graph, view.trace)
    units = [name for name in _units(view) if name not in modes]
    for chunk in list(chunks(units, smallest=2))[1:]:
        yield _without(view, chunk)


def remove_operations(view: GraphView) -> Proposals:
    if len(units := _units(view)) > 1:
        for name in reversed(units):
            yield _without(view, [name])


def remove_regions(view: GraphView) -> Proposals:
    """A call that enters a mode can often go only with the one that leaves it."""
    modes = mode_changes(view.case.graph, view.trace)
    calls = [name for name in _units(view) if name in modes]
    for region in [calls, *itertools.pairwise(calls)] if len(calls) > 1 else ():
        yield _without(view, region)


def _units(view: GraphView) -> list[str]:
    led = followers(view.case.graph, view.trace) if len(view.case.graph.nodes) > 1 else {}
    return [node.name for node in view.case.graph.nodes if node.name not in led]


def _without(view: GraphView, names: Sequence[str]) -> Proposal[Case]:
    return Proposal(frozenset(names), cut(view.case, view.trace, set(_units(view)).difference(names)))
