"""The first pass, which keeps only the part of the graph that the failure's evidence points at."""

import contextlib
from collections.abc import Collection, Iterable

from torch_repro._case.case import Case
from torch_repro._case.causes import stretches
from torch_repro._case.cut import cut, mode_changes
from torch_repro._case.regions import Inlined
from torch_repro._reduce.graph.passes.nodes import callers_of
from torch_repro._reduce.graph.passes.proposal import GraphPass, Proposals
from torch_repro._reduce.graph.passes.tidying import FEW_OPERATIONS, simplest_form
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import PassCannotRun, propose

_DISTANCES = (1, 2, 4, 8)
_FEW_SUSPECTS = 4


def focus_on(suspects: Collection[str], *, keeps_sizes: bool = False) -> GraphPass:
    def keep_suspects(view: GraphView) -> Proposals:
        """Keeps only the nodes that the evidence points at, then more and more of what is around them."""
        inlined = Inlined.of(view.case)
        view = view.of(inlined.case)
        case = view.case
        if not (suspected := callers_of(case, suspects)):
            return
        modes = mode_changes(case.graph, view.trace)

        def keeping(groups: Iterable[set[str]], *, in_context: bool) -> Proposals:
            for group in groups:
                for kept in (group, group | modes) if in_context else (group,):
                    # The suspects are always tried alone, as the rest may hold another bug for the search to slide to.
                    if group is suspected or len(kept) <= len(case.graph.node_names) / 2:
                        yield propose(frozenset(kept), part := cut(case, view.trace, kept))
                        if in_context and inlined.within:
                            yield propose(("in regions", frozenset(kept)), inlined.restored(part))

        guesses = _likely_parts(case, suspected)
        if len(suspected) <= FEW_OPERATIONS and not keeps_sizes:
            with contextlib.suppress(PassCannotRun):
                yield propose("simplest", simplest_form(view.of(cut(case, view.trace, suspected))))
        # Few bugs need the autocast or the checkpoint around them.
        yield from keeping(guesses, in_context=False)
        yield from keeping(guesses, in_context=True)
        yield from keeping(_wider_and_wider(case, suspected), in_context=True)

    return keep_suspects


def _likely_parts(case: Case, suspected: set[str]) -> list[set[str]]:
    """Picks small parts of many suspects, as a fused kernel holds the work of several modules.

    Operations that the graph has elsewhere too have probably compiled well there, so their parts come last.
    """
    if len(suspected) <= _FEW_SUSPECTS:
        return []
    elsewhere = {node.op for node in case.graph.nodes if node.name not in suspected}
    unusual = {node.name for node in case.graph.nodes if node.op not in elsewhere}
    parts = filter(None, (suspected.intersection(stretch) for stretch in stretches(case)))
    first, *rest = sorted(parts, key=lambda part: (unusual.isdisjoint(part), len(part)))[:_FEW_SUSPECTS]
    with_neighbours = _with_neighbours(case, first) & suspected
    return [part for part in (first, with_neighbours, *rest) if part != suspected]


def _wider_and_wider(case: Case, suspected: set[str]) -> list[set[str]]:
    same_stretch = {
        name for stretch in stretches(case) if not suspected.isdisjoint(stretch) for name in stretch
    }
    groups, around = [suspected, same_stretch], suspected
    for distance in range(1, _DISTANCES[-1] + 1):
        around = _with_neighbours(case, around)
        if distance in _DISTANCES:
            groups.append(around)
    return sorted(groups, key=len)


def _with_neighbours(case: Case, names: set[str]) -> set[str]:
    nodes = case.graph.node_names
    links = ((node.name, name) for node in case.graph.nodes for name in node.operands if name in nodes)
    return names.union(*(link for link in links if not names.isdisjoint(link)))
