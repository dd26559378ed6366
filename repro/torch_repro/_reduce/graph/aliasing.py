"""Finds the results of branches and loop steps that share memory with an input or with each other.

torch.compile rightly refuses those, though eager runs them. A reduction that made one would invent an error.
"""

from torch_repro._case.case import Case
from torch_repro._case.graph import Function, Var, leaves
from torch_repro._case.higher_order import bodies_of, operator_of
from torch_repro._torch.compat import spelling

# Operations that return their first operand or a view of it, always or where they can.
_VIEWS = frozenset(
    """
    alias as_strided bfloat16 chunk contiguous detach diagonal double expand expand_as flatten float getattr getitem
    half movedim narrow permute reshape reshape_as select slice split squeeze t to transpose type_as unbind
    unflatten unfold unsqueeze view view_as
    """.split()  # noqa: SIM905
)


def aliased_results(case: Case) -> int:
    """Estimates how many results of branches and loop bodies are aliased.

    It goes by the names of operations, so only an increase from one case to another means anything.
    """
    calls = (node for node in case.all_nodes if operator_of(node) in ("cond", *spelling.LOOPS))
    bodies = {body.name: body for call in calls for body in bodies_of(case, call)}
    return sum(map(_aliased, bodies.values()))


def _aliased(body: Function) -> int:
    bases: dict[str, str] = {}
    for node in body.nodes:
        if node.args and isinstance(first := node.args[0], Var):
            # What is picked from an operator's results is no view of the other results.
            is_pick = node.op == "getitem" and any(
                n.name == first.name and operator_of(n) for n in body.nodes
            )
            if (node.op in _VIEWS and not is_pick) or (node.target.startswith(".") and node.op.endswith("_")):
                bases[node.name] = bases.get(first.name, first.name)
    results = [bases.get(leaf.name, leaf.name) for leaf in leaves(body.result) if isinstance(leaf, Var)]
    return len(results) - len(set(results).difference(body.params))
