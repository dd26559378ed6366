"""Short names for a result, and the removal of the user's own."""

import itertools
import string
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import SUBGRAPH_PREFIX, Namer, global_names, renamed
from torch_repro._case.graph import Node
from torch_repro._case.inputs import Storage, Symbol


def with_short_names(case: Case) -> Case:
    """Inputs become x, y and z, sizes n and m, and results are named after their operations."""
    namer = Namer(global_names(case))
    tensors = itertools.chain("xyzwuv", string.ascii_lowercase[:5], itertools.repeat("t"))
    sizes = itertools.chain("nmk", itertools.repeat("n"))
    names = {name: namer(f"{SUBGRAPH_PREFIX}{index}") for index, name in enumerate(case.subgraphs)}
    for name in dict.fromkeys([*case.graph.params, *case.inputs]):
        if item := case.inputs.get(name):
            wish = (
                "data" if isinstance(item, Storage) else next(sizes if isinstance(item, Symbol) else tensors)
            )
            names[name] = namer(wish)
    local = {}
    for function in case.functions:
        own = {name: namer("arg") for name in function.params if function is not case.graph}
        own |= {node.name: namer(node.op) for node in function.nodes}
        local[function.name] = renamed(Case(function, {}), names | own).graph
    graph = local.pop(case.graph.name)
    return replace(renamed(case, names), graph=graph, subgraphs={body.name: body for body in local.values()})


def without_sources(case: Case) -> Case:
    for function in case.functions:
        nodes = tuple(Node(node.name, node.target, node.args, node.kwargs) for node in function.nodes)
        case = case.with_function(replace(function, nodes=nodes))
    return case
