"""Chooses which intermediate values of a graph to compare, and changes the graph so that they can be seen."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_repro._case.case import Case, picked_from
from torch_repro._case.cut import without_aten_positions
from torch_repro._case.edit import Namer
from torch_repro._case.graph import Node, Var, variables
from torch_repro._case.trace import Trace, TracedTensor

# The most bytes of intermediate values that a compiled run returns as outputs. A larger graph hands each value to
# the operator RECORDER instead, so that it can be freed as usual.
MOST_RETURNED_BYTES = 128 << 20
RECORDER = "torch.ops.torch_repro.record_value.default"


@dataclass(frozen=True)
class Point:
    """A value to compare: the tensor called `holder`, just after `node` has run.

    That is the node's result, or a tensor that it wrote to. `copied` says that it is overwritten later, so it takes a
    copy to see it.
    """

    node: str
    holder: str
    copied: bool = False
    is_view: bool = False
    nbytes: int = 0


def counterparts(case: Case, minified: Case) -> set[str]:
    """Gives the nodes of `case` that a minified form's nodes may stand for. Minifying renames them."""
    same_stage = minified.stage == case.stage
    wanted = {
        (node.source, node.op if same_stage else "")
        for node in minified.graph.nodes
        if same_stage or node.source
    }
    return {node.name for node in case.graph.nodes if (node.source, node.op if same_stage else "") in wanted}


def unobserved(case: Case, minified_cases: Sequence[Case]) -> set[str]:
    """Gives the values inside a bug, which must not become outputs: that would change fusion, and hide the bug."""
    hidden = set()
    for minified in minified_cases:
        members = counterparts(case, minified)
        read = {name for node in case.graph.nodes if node.name in members for name in node.operands}
        if len(minified.graph.nodes) > 1:
            hidden |= members & read
    return hidden - set(variables(case.graph.result))


def points_of(case: Case, trace: Trace, minified_cases: Sequence[Case], undefined: set[int]) -> list[Point]:
    """Lists the values to compare: each new tensor, each write, and the views that a minified form has.

    `undefined` has the memories that start uninitialized, which are left out.
    """
    hidden = unobserved(case, minified_cases)
    suspects = {name for minified in minified_cases for name in counterparts(case, minified)}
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
        if isinstance(value, TracedTensor) and value.memory not in written:
            is_view = value.memory in holders
            holders.setdefault(value.memory, node.name)
            if not is_view or node.name in suspects:
                found.append((value.memory, node.name, is_view))
        for memory, holder, is_view in found:
            copied = last_write.get(memory, -1) > position
            # A write is seen in its target, whoever reads the node's own result.
            would_hide_bug = (node.name in hidden and holder == node.name) or (
                copied and node.name in suspects
            )
            if not would_hide_bug and memory not in undefined:
                points.append(Point(node.name, holder, copied, is_view, _size(case, trace, holder)))
    return points


def changes_what_is_compared(case: Case, trace: Trace, minified_cases: Sequence[Case]) -> bool:
    """Whether the minified forms add a value to those that are compared without them, or hide one."""
    with_them, without = (points_of(case, trace, known, set()) for known in (minified_cases, ()))
    return with_them != without or bool(unobserved(case, minified_cases))


def _size(case: Case, trace: Trace, name: str) -> int:
    value = trace.values[name]
    assert isinstance(value, TracedTensor)
    return math.prod(case.with_inputs(trace.symbols).shape_of(value.layout)) * value.layout.item_bytes


def with_extra_outputs(case: Case, points: Sequence[Point]) -> tuple[Case, dict[Point, str]]:
    """Gives the case with `points` as extra outputs, and the name of the output or input that has each point."""
    namer = Namer.beside(case)
    nodes = []
    names = {point: namer("seen") if point.copied else point.holder for point in points}
    for node in case.graph.nodes:
        nodes.append(node)
        copies = (point for point in points if point.copied and point.node == node.name)
        nodes += [Node(names[point], ".clone", (Var(point.holder),)) for point in copies]
    present = {*variables(case.graph.result), *case.inputs}
    added = (Var(name) for name in dict.fromkeys(names.values()) if name not in present)
    graph = replace(case.graph, nodes=tuple(nodes), result=(*case.graph.result, *added))
    return without_aten_positions(replace(case, graph=graph).with_state(backward=False)), names


def with_recorders(case: Case, points: Sequence[Point]) -> Case:
    """Gives the case with a call of RECORDER at each point, which gets the value and the point's index.

    Each call takes the token that the one before it returned, and the last token is an output. So the compiler can
    neither drop the calls nor reorder them.
    """
    namer = Namer.beside(case)
    at_node = defaultdict(list)
    for index, point in enumerate(points):
        at_node[point.node].append((index, point))
    nodes = [Node(token := namer("token"), "torch.ops.aten.zeros.default", ([],))]
    for node in case.graph.nodes:
        nodes.append(node)
        for index, point in at_node[node.name]:
            nodes.append(Node(seen := namer("seen"), "torch.ops.aten.detach.default", (Var(point.holder),)))
            nodes.append(Node(namer("token"), RECORDER, (Var(token), Var(seen), index)))
            token = nodes[-1].name
    graph = replace(case.graph, nodes=tuple(nodes), result=(*case.graph.result, Var(token)))
    return without_aten_positions(replace(case, graph=graph).with_state(backward=False))


def producer_of(nodes: dict[str, Node], name: str, trace: Trace) -> Node:
    """Gives the node that computes a value. For an item of a tuple, that is the node that returns the tuple."""
    picked = picked_from(nodes[name])
    is_pick = picked in nodes and isinstance(trace.values[picked], tuple)
    return producer_of(nodes, picked, trace) if picked and is_pick else nodes[name]
