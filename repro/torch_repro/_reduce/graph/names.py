"""Gives a minified case short names, and removes the user's file, function and module names from it."""

import itertools
import string
from collections.abc import Iterator
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import SUBGRAPH_PREFIX, Namer, global_names, renamed
from torch_repro._case.graph import Node
from torch_repro._case.inputs import Storage, Symbol


def with_short_names(case: Case) -> Case:
    """Renames the inputs to x, y and z, the sizes to n and m, and each result after its operation."""
    namer = Namer(global_names(case))
    tensors = itertools.chain("xyzwuv", string.ascii_lowercase[:5], itertools.repeat("t"))
    others: dict[type, Iterator[str]] = {
        Symbol: itertools.chain("nmk", itertools.repeat("n")),
        Storage: itertools.repeat("data"),
    }
    names = {name: namer(f"{SUBGRAPH_PREFIX}{index}") for index, name in enumerate(case.subgraphs)}
    for name in dict.fromkeys([*case.graph.params, *case.inputs]):
        if item := case.inputs.get(name):
            names[name] = namer(next(others.get(type(item), tensors)))
    local = {}
    for function in case.functions:
        own = {name: namer("arg") for name in function.params if function is not case.graph}
        own |= {node.name: namer(node.op) for node in function.nodes}
        local[function.name] = renamed(Case(function, {}), names | own).graph
    graph = local.pop(case.graph.name)
    return replace(renamed(case, names), graph=graph, subgraphs={body.name: body for body in local.values()})


def without_sources(case: Case) -> Case:
    return case.map_nodes(lambda node: Node(node.name, node.target, node.args, node.kwargs))
