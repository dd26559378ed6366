"""Regions are operators that run their body once, as it is, such as activation checkpoints.

A whole model is often one region. So causes are located, and graphs are cut, with the bodies written in place.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from torch_repro._case.case import Case, picked_from
from torch_repro._case.edit import SUBGRAPH_PREFIX, Namer, without_unused
from torch_repro._case.graph import GETITEM, Function, Node, Var, map_leaves, substitution, variables
from torch_repro._case.higher_order import body_named

# The body is the first argument, and its operands start at this position.
_FIRST_OPERAND = {
    "torch.ops.higher_order.tag_activation_checkpoint": 1,
    "torch.ops.higher_order.wrap_activation_checkpoint": 1,
    "torch.ops.higher_order.wrap": 1,
    "torch.ops.higher_order.invoke_subgraph": 2,
}


@dataclass(frozen=True)
class Inlined:
    """A case whose regions have been replaced by their bodies.

    `within` has, for each node of `case`, the calls of the regions that it came from, the outermost first.
    """

    case: Case
    within: dict[str, tuple[Node, ...]]

    @classmethod
    def of(cls, case: Case) -> "Inlined":
        """Inlines every region of the graph. Nodes keep their names, unless a body is used twice."""
        if not any(_body_of(case, node) for node in case.graph.nodes):
            return cls(case, {})
        inliner = _Inliner(case)
        result = inliner.write(case.graph, {}, ())
        graph = replace(case.graph, nodes=tuple(inliner.nodes), result=result)
        return cls(without_unused(replace(case, graph=graph)), inliner.within)

    def restored(self, part: Case) -> Case:
        """Puts the nodes of `part`, which was cut from the inlined case, back in their regions."""
        if not self.within:
            return part
        within = dict(self.within)
        nodes: list[Node] = []
        for node in part.graph.nodes:
            # A cut adds picks at the end of the graph, and a tuple cannot leave its region.
            if node.name not in within and (whole := picked_from(node)) in within:
                within[node.name] = within[whole]
                nodes.insert([other.name for other in nodes].index(whole) + 1, node)
            else:
                nodes.append(node)
        outliner = _Outliner(part, within)
        graph = outliner.write(replace(part.graph, nodes=tuple(nodes)), 0)
        return replace(part, graph=graph, subgraphs=part.subgraphs | outliner.bodies)


def _body_of(case: Case, node: Node) -> Function | None:
    body = body_named(case, node.args[0]) if node.target in _FIRST_OPERAND and node.args else None
    return body if body and len(body.params) == len(node.args) - _FIRST_OPERAND[node.target] else None


class _Inliner:
    def __init__(self, case: Case) -> None:
        self.nodes: list[Node] = []
        self.within: dict[str, tuple[Node, ...]] = {}
        self._case, self._namer = case, Namer.beside(case)
        self._taken = {*case.inputs, *(node.name for node in case.graph.nodes)}

    def write(self, function: Function, values: dict[str, Any], calls: tuple[Node, ...]) -> Any:
        """Appends the function's nodes and returns its result. `values` maps its variables to their replacements."""
        for original in function.nodes:
            node = original.map(substitution(values))
            whole = values.get(picked_from(original) or "")
            if isinstance(whole, tuple | list) and -len(whole) <= node.args[1] < len(whole):
                values[node.name] = whole[node.args[1]]
            elif body := _body_of(self._case, node):
                operands = dict(zip(body.params, node.args[_FIRST_OPERAND[node.target] :], strict=True))
                call = replace(node, name=self._namer(node.name))
                values[node.name] = self.write(body, operands, (*calls, call))
            else:
                name = self._namer(node.op) if calls and node.name in self._taken else node.name
                self._taken.add(name)
                self.nodes.append(replace(node, name=name))
                self.within[name], values[node.name] = calls, Var(name)
        return map_leaves(function.result, substitution(values))


class _Outliner:
    def __init__(self, case: Case, within: dict[str, tuple[Node, ...]]) -> None:
        self.bodies: dict[str, Function] = {}
        self._within, self._namer = within, Namer.beside(case)

    def write(self, function: Function, depth: int) -> Function:
        """Turns each run of nodes that came from one region at this depth back into a call of such a region."""
        local = {*function.params, *(node.name for node in function.nodes)}
        runs = itertools.groupby(function.nodes, lambda node: self._within.get(node.name, ())[depth:][:1])
        nodes: list[Node] = []
        for calls, grouped in runs:
            run = tuple(grouped)
            if not calls:
                nodes += run
                continue
            own = [node.name for node in run]
            rest = replace(function, nodes=tuple(node for node in function.nodes if node.name not in own))
            read = variables([(node.args, node.kwargs) for node in run])
            params = tuple(name for name in read if name in local and name not in own)
            results = [name for name in own if name in rest.used]
            body = Function(self._namer(f"{SUBGRAPH_PREFIX}region"), params, run, tuple(map(Var, results)))
            self.bodies[body.name] = self.write(body, depth + 1)
            nodes += self._call(calls[0], body, results)
        return replace(function, nodes=tuple(nodes))

    def _call(self, earlier: Node, body: Function, results: list[str]) -> list[Node]:
        # `invoke_subgraph` also takes a name, by which torch knows that two calls have one body.
        leading = (Var(body.name), body.name)[: _FIRST_OPERAND[earlier.target]]
        call = replace(earlier, name=self._namer(earlier.op), args=(*leading, *map(Var, body.params)))
        picks = (
            replace(call, name=name, target=GETITEM, args=(Var(call.name), index), kwargs={})
            for index, name in enumerate(results)
        )
        return [call, *picks]
