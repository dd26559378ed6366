"""Chooses the values of a graph to look at, and makes the compiled graph hand them out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch_repro._case.case import Case, picked_from
from torch_repro._case.cut import without_positions
from torch_repro._case.edit import Namer
from torch_repro._case.graph import Node, Var, variables
from torch_repro._case.trace import Held, Trace

# How much one compiled run hands out. A larger graph is compiled once for each such window.
WINDOW_BYTES = 128 << 20


@dataclass(frozen=True)
class Point:
    """The tensor called `holder`, just after `node` has run: its result, or one that it wrote to.

    copied: it is overwritten later, so it takes a copy to see it.
    """

    node: str
    holder: str
    copied: bool = False
    is_view: bool = False
    nbytes: int = 0


def counterparts(case: Case, minified: Case, nodes: Sequence[Node]) -> set[str]:
    """The nodes of `case` that these nodes of a minified form may stand for, as minifying renames them."""
    alike = minified.stage == case.stage
    wanted = {(node.source, node.op if alike else "") for node in nodes if alike or node.source}
    return {node.name for node in case.graph.nodes if (node.source, node.op if alike else "") in wanted}


def unobserved(case: Case, minified_forms: Sequence[Case]) -> set[str]:
    """What a bug spans. Handing out one of these values would change how it is compiled, and hide the bug."""
    hidden = set()
    for minified in minified_forms:
        members = counterparts(case, minified, minified.graph.nodes)
        read = {name for node in case.graph.nodes if node.name in members for name in node.operands}
        if len(minified.graph.nodes) > 1:
            hidden |= members & read
    return hidden - set(variables(case.graph.result))


def points_of(case: Case, trace: Trace, minified_forms: Sequence[Case], undefined: set[int]) -> list[Point]:
    """Each new tensor and each write. A view is looked at only where a minified form has it.

    `undefined` has the memories that start uninitialized.
    """
    hidden = unobserved(case, minified_forms)
    suspects = {
        name for minified in minified_forms for name in counterparts(case, minified, minified.graph.nodes)
    }
    holders = {memory: name for name in reversed(case.given) for memory in trace.memories(name)}
    last_write = {
        memory: position
        for position, node in enumerate(case.graph.nodes)
        for memory in trace.writes.get(node.name, ())
    }
    points = []
    for position, node in enumerate(case.graph.nodes):
        value, written = trace.values[node.name], trace.writes.get(node.name, ())
        found = [(memory, holders[memory], False) for memory in dict.fromkeys(written) if memory in holders]
        if isinstance(value, Held) and value.memory not in written:
            is_view = value.memory in holders
            holders.setdefault(value.memory, node.name)
            found += [(value.memory, node.name, is_view)] if not is_view or node.name in suspects else []
        for memory, holder, is_view in found:
            copied = last_write.get(memory, -1) > position
            # A write is seen in its target, whoever reads the node's own result.
            hides = (node.name in hidden and holder == node.name) or (copied and node.name in suspects)
            if not hides and memory not in undefined:
                points.append(Point(node.name, holder, copied, is_view, _size(case, trace, holder)))
    return points


def _size(case: Case, trace: Trace, name: str) -> int:
    value = trace.values[name]
    assert isinstance(value, Held)
    return math.prod(case.with_inputs(trace.symbols).shape_of(value.layout)) * value.layout.item_bytes


def windows(points: Sequence[Point], limit: int = WINDOW_BYTES) -> Iterator[list[Point]]:
    window, size = list[Point](), 0
    for point in points:
        if window and size + point.nbytes > limit:
            yield window
            window, size = [], 0
        window.append(point)
        size += point.nbytes
    if window:
        yield window


def observing(case: Case, points: Sequence[Point]) -> tuple[Case, dict[Point, str]]:
    """The whole graph with more outputs, and the name of the output or input that has each point."""
    namer, nodes = Namer.beside(case), []
    names = {point: namer("seen") if point.copied else point.holder for point in points}
    for node in case.graph.nodes:
        nodes.append(node)
        copies = (point for point in points if point.copied and point.node == node.name)
        nodes += [Node(names[point], ".clone", (Var(point.holder),)) for point in copies]
    present = {*variables(case.graph.result), *case.inputs}
    added = (Var(name) for name in dict.fromkeys(names.values()) if name not in present)
    graph = replace(case.graph, nodes=tuple(nodes), result=(*case.graph.result, *added))
    return without_positions(replace(case, graph=graph).with_state(backward=False)), names


def maker_of(nodes: dict[str, Node], name: str, trace: Trace) -> Node:
    """The operation behind a value that is only picked from a tuple."""
    picked = picked_from(nodes[name])
    is_pick = picked in nodes and isinstance(trace.values[picked], tuple)
    return maker_of(nodes, picked, trace) if picked and is_pick else nodes[name]
