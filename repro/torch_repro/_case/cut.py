"""Takes nodes out of a graph, and feeds the rest with the values that those had in an eager run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case, picked_from
from torch_repro._case.edit import Namer, renamed, without_dead_nodes, without_unused
from torch_repro._case.graph import GETITEM, Function, Node, Var, substitution, variables
from torch_repro._case.inputs import Input, Stored, symbols_in
from torch_repro._case.trace import Plain, Trace, TracedTensor, Value, Wrapped


def followers(graph: Function, trace: Trace) -> dict[str, str]:
    """Maps each node that is kept or removed only with another node (its leader) to that node.

    A follower picks from its leader's tuple, or leaves the mode, such as autocast, that its leader entered.
    """
    leaders: dict[str, str] = {}
    for node in graph.nodes:
        if len(operands := node.operands) == 1 and (leader := operands[0]) in graph.node_names:
            picks = picked_from(node) and isinstance(trace.values[leader], tuple)
            if picks or (trace.is_opaque(leader) and trace.values[node.name] == Plain(None)):
                leaders[node.name] = leaders.get(leader, leader)
    return leaders


def mode_changes(graph: Function, trace: Trace) -> set[str]:
    """Returns the calls that change how the others run, such as entering autocast or vmap."""
    return {node.name for node in graph.nodes if not node.operands and not trace.has_tensor(node.name)}


def cut(case: Case, trace: Trace, keep: Iterable[str]) -> Case:
    """Returns a case with only these nodes. Those of their results that removed nodes read become outputs."""
    return separate(case, trace, [keep])


def separate(case: Case, trace: Trace, groups: Sequence[Iterable[str]]) -> Case:
    """Cuts out several groups of nodes side by side. None reads what another computes, so no error is inherited."""
    graph = case.graph
    leaders = followers(graph, trace)
    group_of = _completed_groups(
        graph, trace, {name: n for n, group in enumerate(groups) for name in group}, leaders
    )
    written = {memory for name in group_of for memory in trace.writes.get(name, ())}
    feeder = _Feeder(case, trace, written)
    nodes, exposed = [], set(variables(graph.result))
    for position, node in enumerate(graph.nodes):
        operands = [name for name in node.operands if name in graph.node_names]
        if node.name not in group_of:
            exposed.update(operands)
            continue
        group, fed = group_of[node.name], {}
        for name in operands:
            inseparable = trace.is_opaque(name) or trace.memories(name) & written
            if name not in group_of or (group_of[name] != group and not inseparable):
                fed[name] = feeder.argument(name, group, position)
            if group_of.get(name) != group:
                exposed.add(name)
        nodes.append(node.map(substitution(fed)) if fed else node)
    read = {name for node in nodes for name in node.operands}
    result: list[Any] = [Var(name) for name in graph.params if name in exposed & read]
    for node in [node for node in nodes if node.name in exposed]:
        result += _outputs(
            node, trace.values[node.name], nodes, feeder.namer, node.name in variables(graph.result)
        )
    body = Function(graph.name, (*graph.params, *feeder.params), tuple(nodes), tuple(result))
    body = without_dead_nodes(
        body, {node.name for node in nodes if node.name in leaders and picked_from(node)}
    )
    return without_aten_positions(
        without_unused(replace(case, graph=body, inputs=case.inputs | feeder.declared))
    )


def without_aten_positions(case: Case) -> Case:
    """Drops the ATen keywords that list positions of inputs or outputs, which are wrong once those have changed."""
    return case.with_state(
        aten={key: item for key, item in case.state.aten.items() if not isinstance(item, list)}
    )


def _completed_groups(
    graph: Function, trace: Trace, group_of: dict[str, int], leaders: dict[str, str]
) -> dict[str, int]:
    """Adds the nodes whose values cannot be fed in, and puts followers with their leaders."""
    closed = {leaders.get(name, name): group for name, group in group_of.items() if name in graph.node_names}
    for node in reversed(graph.nodes):
        if (group := closed.get(leaders.get(node.name, node.name))) is not None:
            for name in node.operands:
                if name in graph.node_names and trace.is_opaque(name):
                    closed.setdefault(leaders.get(name, name), group)
    return closed | {name: closed[leader] for name, leader in leaders.items() if leader in closed}


def _outputs(node: Node, value: Value, nodes: list[Node], namer: Namer, returned: bool) -> list[Var]:
    """Returns the outputs that expose a node's value. A graph returns no tuples, so picks are added to `nodes`."""
    if not isinstance(value, tuple):
        is_number = isinstance(value, Plain) and isinstance(value.value, int | float)
        return (
            [Var(node.name)] if isinstance(value, TracedTensor | Wrapped) or (returned and is_number) else []
        )
    outputs = []
    for index, item in enumerate(value):
        if not isinstance(item, Plain):
            nodes.append(
                replace(node, name=namer("getitem"), target=GETITEM, args=(Var(node.name), index), kwargs={})
            )
            outputs += _outputs(nodes[-1], item, nodes, namer, False)
    return outputs


class _Feeder:
    """Declares new inputs that hold the values which removed nodes had in the eager run."""

    def __init__(self, case: Case, trace: Trace, written: set[int]) -> None:
        self.namer = Namer.beside(replace(case, inputs=case.inputs | trace.symbols))
        self.declared: dict[str, Input] = {}
        self.params: list[str] = []
        self._case, self._trace, self._written = case, trace, written
        self._arguments: dict[tuple[str, int], Any] = {}
        self._storages: dict[int, str] = {}

    def argument(self, name: str, group: int, position: int) -> Any:
        if (name, group) not in self._arguments:
            self._arguments[name, group] = self._declare(name, self._trace.values[name], position)
        return self._arguments[name, group]

    def _declare(self, stem: str, value: Value, position: int) -> Any:
        match value:
            case tuple():
                return tuple(self._declare(stem, item, position) for item in value)
            case Plain(constant, symbol):
                return self._symbol(symbol) if symbol else constant
            case Wrapped(declarations):
                names = {name: self.namer(name) for name in declarations}
                self.declared |= renamed(Case(Function("graph", (), (), ()), declarations), names).inputs
                self.params.append(next(reversed(names.values())))
            case TracedTensor(layout, memory):
                for symbol in symbols_in(*layout.dims):
                    self._symbol(symbol)
                # Autograd forbids writing to a leaf.
                leaf = not (layout.requires_grad and memory in self._written)
                tensor = replace(layout, data=Stored(self._storage(memory, position)), leaf=leaf, role="")
                self.params.append(self.namer(f"{stem}_in"))
                self.declared[self.params[-1]] = tensor
        return Var(self.params[-1])

    def _storage(self, memory: int, position: int) -> str:
        """Declares a storage with this memory's bytes. Aliasing is kept only where a write makes it matter."""
        if memory not in self._storages or memory not in self._written:
            self._storages[memory] = self.namer("buf")
            self.declared[self._storages[memory]] = self._trace.bytes_before(memory, position)
        return self._storages[memory]

    def _symbol(self, name: str) -> Var:
        if name not in self._case.inputs:
            self.declared[name] = self._trace.symbols[name]
        if name not in self._case.graph.params and name not in self.params:
            self.params.append(name)
        return Var(name)
