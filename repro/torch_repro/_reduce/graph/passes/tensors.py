"""Passes that make inputs ordinary: static, generated, contiguous and of a plain type."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.dynamism import specialized
from torch_repro._case.inputs import (
    Data,
    Full,
    Literal,
    Randint,
    Randn,
    Stored,
    Symbol,
    Tensor,
    ViewOf,
    Wrapper,
)
from torch_repro._case.trace import Contents
from torch_repro._reduce.graph.passes.proposal import Edit, Proposals, in_chunks
from torch_repro._reduce.graph.view import GraphView

_INT64_MAX = (1 << 63) - 1


def make_static(view: GraphView) -> Proposals:
    case = view.case
    yield from in_chunks(
        case, {("static", name): functools.partial(specialized, names=[name]) for name in case.symbols}
    )
    loose: dict[Hashable, Edit] = {("guards",): lambda case: replace(case, guards=())} if case.guards else {}
    for name, symbol in case.symbols.items():
        if symbol != Symbol(symbol.value):
            loose["unbounded", name] = functools.partial(
                Case.with_inputs, changes={name: Symbol(symbol.value)}
            )
    yield from in_chunks(case, loose)


def generate_values(view: GraphView) -> Proposals:
    """Replaces saved values with generated ones, so that a result needs no blob and holds none of the user's data."""
    case = view.case
    saved = [name for name, tensor in case.tensors.items() if isinstance(tensor.data, Stored | Literal)]
    seeds = {name: seed for seed, name in enumerate(case.tensors)}
    for maker in (_random, _constant, _literal, _positive):
        edits: dict[Hashable, Edit] = {}
        for name in saved:
            contents = view.trace.contents.get(name)
            data = contents and maker(case.tensors[name], contents, seeds[name])
            if data and data != case.tensors[name].data:
                edits[maker.__name__, name] = functools.partial(_changed, name, {"data": data})
        yield from in_chunks(case, edits)
    yield from in_chunks(case, _shared_as_views(case))


def make_plain(view: GraphView) -> Proposals:
    case = view.case
    edits: dict[Hashable, Edit] = {}
    for seed, (name, tensor) in enumerate(case.tensors.items()):
        for changes in _simplifications(tensor, seed):
            if replace(tensor, **changes) != tensor:
                edits[name, *changes] = functools.partial(_changed, name, changes)
    edits |= {
        (name, "passed"): functools.partial(_as_parameter, name)
        for name in case.attributes
        if name in case.graph.used
    }
    return in_chunks(case, dict(sorted(edits.items(), key=lambda edit: str(edit[0][1:]))))  # type: ignore[index]


def _simplifications(tensor: Tensor, seed: int) -> Iterator[dict[str, Any]]:
    yield from ({"role": ""}, {"requires_grad": False, "leaf": True}, {"neg": False, "conj": False})
    if isinstance(tensor.data, ViewOf | Wrapper):
        yield {"data": Randn(seed) if tensor.is_floating else Full(1)}
    elif not isinstance(tensor.data, Stored):
        yield from ({"stride": None}, {"offset": 0}, {"dtype": "float32" if tensor.is_floating else "int64"})
    if tensor.requires_grad:
        yield {"leaf": True}


def _random(tensor: Tensor, contents: Contents, seed: int) -> Data | None:
    if tensor.is_floating:
        return Randn(seed)
    if contents.low == contents.high:
        return Full(contents.low)
    return Randint(int(contents.low), min(int(contents.high) + 1, _INT64_MAX), seed)


def _constant(tensor: Tensor, contents: Contents, seed: int) -> Data | None:
    return Full(contents.low) if contents.low == contents.high else None


def _literal(tensor: Tensor, contents: Contents, seed: int) -> Data | None:
    return None if contents.values is None else Literal(contents.values)


def _positive(tensor: Tensor, contents: Contents, seed: int) -> Data | None:
    """Gives positive values, for a tensor that is a divisor or the operand of a root or a logarithm."""
    return Randint(1, 10, seed) if tensor.is_floating and contents.values is None else Full(1)


def _shared_as_views(case: Case) -> dict[Hashable, Edit]:
    """Returns edits that turn tensors which must share a storage into views of one generated tensor."""

    def rebase(storage: str, readers: list[str], case: Case) -> Case:
        first = case.tensors[readers[0]]
        elements = case.inputs[storage].nbytes // first.item_bytes  # type: ignore[union-attr]
        base = Tensor(
            Randn(0) if first.is_floating else Randint(0, 2, 0), (elements,), first.dtype, device=first.device
        )
        return case.with_inputs(
            {storage: base} | {n: replace(case.tensors[n], data=ViewOf(storage)) for n in readers}
        )

    sharing: dict[str, list[str]] = {}
    for name, tensor in case.tensors.items():
        if isinstance(tensor.data, Stored):
            sharing.setdefault(tensor.data.storage, []).append(name)
    return {
        ("views", storage): functools.partial(rebase, storage, readers)
        for storage, readers in sharing.items()
        if len(readers) > 1 and len({case.tensors[name].dtype for name in readers}) == 1
    }


def _changed(name: str, changes: dict[str, Any], case: Case) -> Case:
    return case.with_inputs({name: replace(case.tensors[name], **changes)})


def _as_parameter(name: str, case: Case) -> Case:
    return replace(case, graph=replace(case.graph, params=(*case.graph.params, name)))
