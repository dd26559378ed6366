"""Asks a worker for the values of a case's generated index tensors. `index_search` does the work."""

from collections.abc import Collection

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._case.inputs import Full, Randint, Randn
from torch_repro._case.serialized import SerializedCase
from torch_repro._replay.tasks import FindIndexValues, IndexValues
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Workers

_INTEGER_CASTS = {".long", ".int", "torch.int64", "torch.long", "torch.int32", "torch.int"}


def possible_indices(case: Case, among: Collection[str]) -> list[str]:
    """Lists the generated tensors that could be indices. A float can be one only if the graph casts to integers."""
    methods = {node.target for function in case.functions for node in function.nodes}
    casts = _INTEGER_CASTS & {*methods, *dotted_names(case)}
    return [
        name
        for name, tensor in case.tensors.items()
        if name in among
        and isinstance(tensor.data, Full | Randint | Randn)
        and ("int" in tensor.dtype or (casts and "float" in tensor.dtype))
    ]


def find_index_values(
    workers: Workers, case: Case, blobs: Blobs, names: list[str], timeouts: dict[str, float]
) -> IndexValues:
    """Finds valid values for those of `names` that the graph uses as indices.

    A graph that cannot be run keeps its values, and its replay then says what is wrong with it.
    """
    found = workers.try_call(FindIndexValues(SerializedCase.of(case, blobs), names), timeouts)
    return found or IndexValues({})
