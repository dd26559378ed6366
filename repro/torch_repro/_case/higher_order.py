"""Reads the calls of higher-order operators: which argument is a body, and which operand is which parameter.

torch changes these layouts between releases, so each reader checks the shape of a call, and gives nothing for one
that it does not recognize. Its callers then fall back on what needs no layout.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch_repro._case.case import Case, picked_from
from torch_repro._case.edit import without_dead_nodes
from torch_repro._case.graph import Function, Node, Var, variables
from torch_repro._torch.compat import spelling

_SCORE_PARAMS, _MASK_PARAMS = 5, 4


def operator_of(node: Node) -> str:
    """Returns the name of the higher-order operator that a node calls, or "" if it calls none."""
    return node.op if node.target.startswith(spelling.HIGHER_ORDER) else ""


def body_named(case: Case, argument: Any) -> Function | None:
    return case.subgraphs.get(argument.name) if isinstance(argument, Var) else None


def bodies_of(case: Case, node: Node) -> list[Function]:
    return [case.subgraphs[name] for name in node.operands if name in case.subgraphs]


@dataclass(frozen=True)
class Operands:
    """Arguments of a call that become the parameters of `bodies`, from parameter `first` on.

    They are the items of the list that is argument `place`, or with `spread` all the arguments from `place` on.
    """

    bodies: tuple[str, ...]
    place: int
    first: int = 0
    spread: bool = False

    def given(self, call: Node) -> tuple[Any, ...]:
        return tuple(call.args[self.place :] if self.spread else call.args[self.place])

    def with_given(self, call: Node, operands: Sequence[Any]) -> Node:
        before, after = call.args[: self.place], call.args[self.place + 1 :]
        if self.spread:
            return replace(call, args=(*before, *operands))
        return replace(call, args=(*before, type(call.args[self.place])(operands), *after))


def operands_of(case: Case, call: Node) -> list[Operands]:
    """Returns the operands that could be removed from a call. Those that a loop carries are not among them."""
    bodies = bodies_of(case, call) if operator_of(call) else []
    names, last = tuple(body.name for body in bodies), len(call.args) - 1
    if attention := Attention.of(case, call):
        return [
            Operands((attention.score_mod.name,), last - 1, _SCORE_PARAMS),
            Operands((attention.mask_mod.name,), last, _MASK_PARAMS),
        ]
    if function := AutogradFunction.of(case, call):
        return [Operands((function.forward.name,), 2, spread=True)]
    if operands := whole_operands(case, call):
        return [operands]
    if bodies and operator_of(call) in spelling.LOOPS and is_list(call.args[last]):
        # What a loop's bodies close over comes last, both in the call and among their parameters.
        firsts = {len(body.params) - len(call.args[last]) for body in bodies}
        return [Operands(names, last, min(firsts))] if len(firsts) == 1 and min(firsts) >= 0 else []
    return []


def whole_operands(case: Case, call: Node) -> Operands | None:
    """Returns the operands of a call that runs one body once and returns its results, like a checkpoint or `cond`."""
    name, bodies = operator_of(call), bodies_of(case, call)
    places = [place for place, argument in enumerate(call.args) if body_named(case, argument)]
    if not name or not places or name in spelling.LOOPS or (len(bodies) > 1 and name != "cond"):
        return None
    # A nested compile region has its identifier between its body and its operands.
    start = places[-1] + (2 if name == "invoke_subgraph" else 1)
    listed = start < len(call.args) and is_list(call.args[start])
    operands = Operands(tuple(body.name for body in bodies), start, spread=not listed)
    return operands if all(len(body.params) == len(operands.given(call)) for body in bodies) else None


@dataclass(frozen=True)
class AutogradFunction:
    """A call of a `torch.autograd.Function`.

    Its forward returns `(outputs, saved)`. Its backward takes a gradient for each output and then what was saved,
    and returns a gradient for each operand.
    """

    forward: Function
    backward: Function

    @classmethod
    def of(cls, case: Case, call: Node) -> "AutogradFunction | None":
        if operator_of(call) != spelling.AUTOGRAD_FUNCTION or len(call.args) < 2:
            return None
        forward, backward = (body_named(case, argument) for argument in call.args[:2])
        if not (forward and backward and is_list(forward.result) and is_list(backward.result)):
            return None
        fits = (
            len(forward.result) == 2
            and all(map(is_list, forward.result))
            and len(forward.params) == len(backward.result) == len(call.args) - 2
            and len(backward.params) == sum(map(len, forward.result))
        )
        return cls(forward, backward) if fits else None

    @property
    def outputs(self) -> tuple[Any, ...]:
        return tuple(self.forward.result[0])

    @property
    def saved(self) -> tuple[Any, ...]:
        return tuple(self.forward.result[1])


def without_grad_switches(body: Function) -> Function:
    """Drops the `set_grad_enabled` calls at both ends of an `autograd.Function`'s body.

    Such a body runs with gradients off, which Dynamo spells out.
    """
    nodes = body.nodes
    if nodes and (nodes[0].target, nodes[0].args) == (spelling.SET_GRAD_ENABLED, (False,)):
        nodes = nodes[1:]
    if nodes and nodes[-1].target == spelling.SET_GRAD_ENABLED:
        nodes = nodes[:-1]
    return replace(body, nodes=nodes)


@dataclass(frozen=True)
class Attention:
    """A call of `flex_attention`.

    Its block mask is a tuple: two lengths, four tensors for the keys, four or more for the queries, two block
    sizes, and the mask's function.
    """

    call: Node
    score_mod: Function
    mask_mod: Function

    @classmethod
    def of(cls, case: Case, call: Node) -> "Attention | None":
        if operator_of(call) != "flex_attention" or len(call.args) != 9:
            return None
        score, mask, _, options, score_buffers, mask_buffers = call.args[3:]
        if not (all(map(is_list, (mask, score_buffers, mask_buffers))) and len(mask) >= 13):
            return None
        score_mod, mask_mod = body_named(case, score), body_named(case, mask[-1])
        if not (score_mod and mask_mod and isinstance(options, dict)):
            return None
        counts = (len(score_mod.params) - len(score_buffers), len(mask_mod.params) - len(mask_buffers))
        return cls(call, score_mod, mask_mod) if counts == (_SCORE_PARAMS, _MASK_PARAMS) else None

    @property
    def mask(self) -> tuple[Any, ...]:
        return tuple(self.call.args[4])

    @property
    def block_size(self) -> tuple[Any, ...]:
        return self.mask[-3:-1]

    @property
    def is_masked(self) -> bool:
        return self.block_size != (spelling.UNMASKED_BLOCK, spelling.UNMASKED_BLOCK)

    def with_mask(self, caller: Function, mask: tuple[Any, ...], buffers: Sequence[Any]) -> Function:
        """Gives the call another block mask, and drops the caller's operations that only built the old one."""
        call = replace(self.call, args=(*self.call.args[:4], mask, *self.call.args[5:8], tuple(buffers)))
        builders = set(variables((self.mask, self.call.args[8])))
        for node in reversed(caller.nodes):
            # The indices that a mask is written at are needed for nothing else either.
            if node.name in builders or (node.op == "setitem" and node.operands[0] in builders):
                builders.update([node.name, *node.operands])
        places = [place for place, node in enumerate(caller.nodes) if node.name in builders]
        between = caller.nodes[places[0] : places[-1]] if places else ()
        builders |= {node.name for node in between if node.target.startswith(spelling.VMAP_CALLS)}
        return without_dead_nodes(with_node(caller, call), builders)


def is_list(argument: Any) -> bool:
    return isinstance(argument, tuple | list)


def with_node(function: Function, changed: Node) -> Function:
    return replace(function, nodes=tuple(changed if n.name == changed.name else n for n in function.nodes))


def picks_from(function: Function, call: Node) -> list[Node] | None:
    """Returns the nodes that pick a call's results by position, or None if something reads the results as a whole."""
    readers = [node for node in function.nodes if call.name in node.operands]
    are_picks = all(picked_from(node) == call.name and node.args[1] >= 0 for node in readers)
    return readers if are_picks and call.name not in variables(function.result) else None


def calls_of(case: Case, bodies: Collection[str]) -> Iterator[tuple[Function, Node]]:
    """Yields each call that is given one of these bodies, after the function that it is in."""
    for function in case.functions:
        if any(name in function.used for name in bodies):
            yield from ((function, n) for n in function.nodes if any(name in bodies for name in n.operands))
