"""Finds the parts of a graph that a wrong result may come from, and describes such a part as a `Cause`."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from torch_repro._case.case import Case
from torch_repro._case.graph import Node, Var
from torch_repro._case.inputs import Stored, Tensor, ViewOf
from torch_repro._case.regions import Inlined
from torch_repro._failures.places import file_name_of
from torch_repro._store.manifest import Cause

LONGEST_STRETCH = 48


def stretches(case: Case, *, by_module: bool = True) -> list[list[str]]:
    """Splits the graph into stretches: runs of consecutive nodes from one file and module.

    A compiler's pattern seldom spans two of them.
    """
    runs = itertools.groupby(
        case.graph.nodes, lambda node: (node.source.rpartition(":")[0], node.module if by_module else "")
    )
    named = ([node.name for node in run] for _, run in runs)
    return [names[n : n + LONGEST_STRETCH] for names in named for n in range(0, len(names), LONGEST_STRETCH)]


def connected(case: Case, wrong: Iterable[str], *, written: set[str] | None = None) -> list[list[Node]]:
    """Returns the connected components of the graph that contain one of the `wrong` names, in graph order.

    An input connects its readers if it is wrong or in `written`. None means that any input may be written.
    """
    wrong = {_underlying_input(case, name) for name in wrong}
    joining = {
        _underlying_input(case, name) for name in (case.tensors if written is None else written)
    } | wrong
    neighbours = defaultdict(set)
    for node in case.graph.nodes:
        for operand in (_underlying_input(case, name) for name in node.operands):
            if operand in joining or operand not in case.inputs:
                neighbours[node.name].add(operand)
                neighbours[operand].add(node.name)
    parts, seen = [], set()
    for start in sorted(wrong):
        part, pending = set(), [start]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                part.add(name)
                pending += neighbours[name]
        parts.append([node for node in case.graph.nodes if node.name in part])
    positions = {node.name: position for position, node in enumerate(case.graph.nodes)}
    return sorted(filter(None, parts), key=lambda part: positions[part[0].name])


def connected_groups(case: Case, wrong: Iterable[str]) -> list[list[Node]]:
    """Returns the connected components that contain one of the `wrong` names, with all regions inlined first."""
    inlined = Inlined.of(case).case
    results = zip(case.graph.result, inlined.graph.result, strict=True)
    inner = {
        outer.name: item.name for outer, item in results if isinstance(outer, Var) and isinstance(item, Var)
    }
    return connected(inlined, (inner.get(name, name) for name in wrong))


def cause_of(case: Case, nodes: list[Node]) -> Cause:
    names = [name for node in nodes for name in node.operands]
    for name in names:
        if name in case.subgraphs:
            nodes = [*nodes, *case.subgraphs[name].nodes]
            names += [inner for inner in case.subgraphs[name].free if inner not in names]
    return Cause(
        _distinct(node.op for node in nodes),
        _distinct(node.source for node in nodes),
        _distinct(node.function and f"{file_name_of(node.source)}:{node.function}" for node in nodes),
        _distinct(re.sub(r"\b\d+\b", "*", node.module) for node in nodes),
    )


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))


def _underlying_input(case: Case, name: str) -> str:
    match case.inputs.get(name):
        case Tensor(data=Stored(inner) | ViewOf(inner)):
            return _underlying_input(case, inner)
    return name
