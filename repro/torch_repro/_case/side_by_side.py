"""Several cases as one, so that one compilation judges them all."""

from collections.abc import Sequence
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, global_names, renamed
from torch_repro._case.graph import Function


def side_by_side(cases: Sequence[Case]) -> tuple[Case, dict[str, int]]:
    """For cases that were cut from one graph. They share its sizes and no tensor, so none disturbs another.

    Also gives the position of the case that each input and node came from.
    """
    namer = Namer(name for case in cases for name in (*case.symbols, *global_names(case)))
    whole = replace(cases[0], graph=Function("graph", (), (), ()), inputs={}, subgraphs={}, guards=())
    positions: dict[str, int] = {}
    for position, case in enumerate(cases):
        local = (name for body in case.functions for name in (*body.params, *(n.name for n in body.nodes)))
        own = dict.fromkeys([*case.inputs, *case.subgraphs, *local])
        names = {name: namer(name) for name in own if name not in case.symbols}
        positions |= dict.fromkeys(names.values(), position)
        case = _with_own_identifiers(renamed(case, names))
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


def _with_own_identifiers(case: Case) -> Case:
    """torch compiles one body for all calls of `invoke_subgraph` that have the same identifier."""
    for function in case.functions:
        nodes = tuple(
            replace(node, args=(node.args[0], node.args[0].name, *node.args[2:]))
            if node.op == "invoke_subgraph"
            else node
            for node in function.nodes
        )
        case = case.with_function(replace(function, nodes=nodes))
    return case
