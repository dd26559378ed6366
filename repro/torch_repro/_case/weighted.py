"""Brings the gradients that a program's backward pass had into a replay, which otherwise makes up its own."""

from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._case.graph import Node, Var
from torch_repro._case.inputs import Constant, Input


def with_weighted_outputs(case: Case, declared: dict[str, Input]) -> Case:
    """Multiplies each output by the gradient that it got, so that a replay's gradients have its zeros and its size.

    `declared` declares `gradients`, a list with a tensor or None for each output, under names that the case lacks.
    """
    gradients = declared["gradients"]
    assert isinstance(gradients, Constant)
    case = case.with_inputs({name: item for name, item in declared.items() if name != "gradients"})
    namer, result, nodes = Namer.beside(case), list(case.graph.result), list(case.graph.nodes)
    weights = {position: item for position, item in enumerate(gradients.value) if item is not None}
    for position, weight in weights.items():
        nodes.append(Node(namer("weighted"), "torch.mul", (result[position], weight)))
        result[position] = Var(nodes[-1].name)
    params = (*case.graph.params, *dict.fromkeys(weight.name for weight in weights.values()))
    return replace(case, graph=replace(case.graph, params=params, nodes=tuple(nodes), result=tuple(result)))
