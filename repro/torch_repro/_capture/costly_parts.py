"""Finds what to confirm after a graph's costs were measured: the graph, or a part that loses though the graph gains."""

from collections.abc import Collection

from torch_repro._case.case import Case
from torch_repro._case.cut import cut, mode_changes
from torch_repro._case.trace import Trace
from torch_repro._failures.costs import Limit, Measurement

_MOST_PARTS = 3


def costly_nodes(measured: Measurement, limit: Limit) -> list[set[str]]:
    """Gives the nodes of each part that is over the limit by itself. If none is, parts may be over it together."""
    # A part without a baseline, such as a buffer at the peak, has nothing to be compared with.
    worse = [
        part for part in measured.parts if part.baseline and part.compiled >= limit.max_ratio * part.baseline
    ]
    if alone := [set(part.nodes) for part in worse if part.loss >= limit.floor]:
        return alone[:_MOST_PARTS]
    together = {name for part in worse for name in part.nodes}
    return [together] if sum(part.loss for part in worse) >= limit.floor else []


def lines_with(case: Case, trace: Trace, names: Collection[str]) -> Case:
    """Cuts out the source lines of these nodes. A kernel may not name the views and the cheap nodes that it needs."""
    lines = {(node.source, node.module) for node in case.graph.nodes if node.name in names and node.source}
    kept = {
        node.name for node in case.graph.nodes if node.name in names or (node.source, node.module) in lines
    }
    return cut(case, trace, kept | mode_changes(case.graph, trace))
