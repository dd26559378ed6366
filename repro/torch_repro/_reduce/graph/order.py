"""The one order that says which of two cases is simpler. Every accepted edit lowers it, so the search ends."""

import math
from typing import NamedTuple

from torch_repro._case.case import Case
from torch_repro._case.graph import Function, leaves
from torch_repro._case.inputs import Full, Literal, Randint, Randn, Stored, Tensor, ViewOf, Wrapper
from torch_repro._case.settings import settings_of
from torch_repro._reduce.graph.shapes import size_arguments

_STAGES = ("dynamo", "aot", "aoti")
# A reader trusts random values more than a constant, which may look like the cause.
_DATA = (Randn, Randint, Full, Literal, ViewOf, Stored, Wrapper)


class Complexity(NamedTuple):
    """The sort key of a case. The fields are compared in this order, so each matters more than all that follow it."""

    # A reader has to understand every operation, and whether gradients come into it.
    operations: int
    backward: bool
    outputs: int
    # A Dynamo graph reads like the user's own code.
    stage: int
    # Saved data has to be attached to a report, and may be private.
    saved_tensors: int
    tensors: int
    symbols: int
    # Few values can be checked by eye.
    elements: int
    dimensions: int
    unusual_data: int
    # Whatever is unusual about a tensor, a size or a setting will be taken for a part of the cause.
    unusual_layouts: int
    size_constraints: int
    settings: int
    # The user's code is something more that a maintainer must read or install.
    user_code: int
    # What is left makes the text longer: arguments, and the parameters and results of subgraphs.
    text_length: int


def complexity(case: Case) -> Complexity:
    tensors = case.tensors.values()
    nodes = case.all_nodes
    sizes = [size for node in nodes for size in size_arguments(node)]
    sizes += [abs(symbol.value) for symbol in case.symbols.values()]
    return Complexity(
        operations=case.op_count,
        backward=case.state.backward,
        outputs=len(case.graph.result),
        stage=_STAGES.index(case.stage),
        saved_tensors=sum(isinstance(tensor.data, Stored) for tensor in tensors),
        tensors=len(tensors),
        symbols=len(case.symbols),
        elements=sum(math.prod(case.shape_of(tensor)) for tensor in tensors) + sum(sizes),
        dimensions=sum(len(tensor.shape) for tensor in tensors),
        unusual_data=sum(_DATA.index(type(tensor.data)) for tensor in tensors),
        unusual_layouts=sum(map(_unusual_properties, tensors)) + len(case.attributes),
        size_constraints=len(case.guards)
        + sum(value is not None for s in case.symbols.values() for value in vars(s).values()),
        settings=len(settings_of(case.state)),
        user_code=len(case.imports) + len(case.prelude),
        text_length=len(nodes)
        + sum(1 for node in nodes for _ in leaves((node.args, node.kwargs)))
        + sum(map(_signature_length, case.subgraphs.values())),
    )


def _signature_length(body: Function) -> int:
    return len(body.params) + sum(leaf is not None for leaf in leaves(body.result))


def _unusual_properties(tensor: Tensor) -> int:
    plain = Tensor(
        tensor.data, tensor.shape, "float32" if tensor.is_floating else "int64", device=tensor.device
    )
    return sum(value != getattr(plain, name) for name, value in vars(tensor).items())
