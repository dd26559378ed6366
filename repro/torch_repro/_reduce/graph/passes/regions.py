"""Passes over regions, such as activation checkpoints."""

from torch_repro._case.regions import Inlined
from torch_repro._reduce.graph.passes import nodes, rewiring
from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import Proposal, propose


def inline_regions(view: GraphView) -> Proposals:
    """Replaces every region with its body. Few bugs need a region, and the other passes see further without it."""
    yield propose("regions", Inlined.of(view.case).case)


def shrink_regions(view: GraphView) -> Proposals:
    """Cuts operations out of the regions that a bug needs, and feeds the rest with their real values."""
    inlined = Inlined.of(view.case)
    if not inlined.within:
        return
    inside = view.of(inlined.case)
    for proposer in (
        nodes.remove_chunks,
        nodes.remove_regions,
        nodes.remove_operations,
        rewiring.drop_outputs,
    ):
        for proposal in proposer(inside):
            yield Proposal(proposal.edits, inlined.restored(proposal.case))
