"""Checks that the user's custom operators do what they declare, before torch is blamed for a failure."""

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._case.outside import is_custom_operator
from torch_repro._case.serialized import SerializedCase
from torch_repro._replay.tasks import CheckOperators, MisdeclaredOperator
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Workers


def misdeclared_operators(workers: Workers, case: Case, blobs: Blobs) -> list[MisdeclaredOperator]:
    """Gives the operators whose schema or fake kernel is wrong. The compiler relies on both."""
    if not any(map(is_custom_operator, dotted_names(case))):
        return []
    return workers.call(CheckOperators(SerializedCase.of(case, blobs)))
