"""Merges several cases into one, so that one compilation judges them all."""

from collections.abc import Sequence
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, global_names, renamed
from torch_repro._case.graph import Function, Node


def side_by_side(cases: Sequence[Case]) -> tuple[Case, dict[str, int]]:
    """Merges cases that were cut from one graph. They share its symbols and no tensor, so none disturbs another.

    Also returns the position of the case that each input and node came from.
    """
    namer = Namer(name for case in cases for name in (*case.symbols, *global_names(case)))
    whole = replace(cases[0], graph=Function("graph", (), (), ()), inputs={}, subgraphs={}, guards=())
    positions: dict[str, int] = {}
    for position, case in enumerate(cases):
        local = (name for body in case.functions for name in (*body.params, *(n.name for n in body.nodes)))
        own = dict.fromkeys([*case.inputs, *case.subgraphs, *local])
        names = {name: namer(name) for name in own if name not in case.symbols}
        positions |= dict.fromkeys(names.values(), position)
        case = renamed(case, names).map_nodes(_with_own_identifier)
        graph = Function(
            "graph",
            tuple(dict.fromkeys([*whole.graph.params, *case.graph.params])),
            (*whole.graph.nodes, *case.graph.nodes),
            (*whole.graph.result, *case.graph.result),
        )
        whole = replace(
            whole,
            graph=graph,
            inputs=whole.inputs | case.inputs,
            subgraphs=whole.subgraphs | case.subgraphs,
            guards=tuple(dict.fromkeys([*whole.guards, *case.guards])),
        )
    return whole, positions


def _with_own_identifier(node: Node) -> Node:
    """Identifies an `invoke_subgraph` call by its body's name. torch compiles one body for each identifier."""
    if node.op != "invoke_subgraph":
        return node
    return replace(node, args=(node.args[0], node.args[0].name, *node.args[2:]))
