"""Says whether tensors hold a NaN or an infinity. The program's hooks and the workers both use this."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torch_repro._replay.tasks import NonFiniteKind
from torch_repro._torch.compat import tensors


def non_finite_in(values: Sequence[Any]) -> dict[int, NonFiniteKind]:
    """Returns the positions of the values that are not finite. One that has a NaN and an infinity counts as a NaN."""
    groups: dict[tuple[torch.device, torch.dtype], list[tuple[int, torch.Tensor]]] = defaultdict(list)
    found: dict[int, NonFiniteKind] = {}
    with tensors.unobserved(), torch.no_grad():
        for position, value in enumerate(values):
            for part in _float_parts(value):
                groups[part.device, part.dtype].append((position, part))
        for group in groups.values():
            # A sum is the cheapest pass over a tensor, and stacking the sums waits for a GPU only once.
            sums = torch.stack([part.sum() for _, part in group]).tolist()
            for (position, part), total in zip(group, sums, strict=True):
                # Finite values may overflow in the sum.
                if not math.isfinite(total) and (kind := _kind_of(part)) and found.get(position) != "a NaN":
                    found[position] = kind
    return found


def _float_parts(value: Any) -> Iterator[torch.Tensor]:
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return
    if tensors.is_wrapper(value):
        for part in tensors.unwrap(value)[0].values():
            yield from _float_parts(part)
    elif tensors.has_memory(value) and value.untyped_storage().nbytes():
        if value.is_complex():
            yield torch.view_as_real(value.resolve_conj())
        else:
            yield value.float() if value.dtype.itemsize == 1 else value


def _kind_of(tensor: torch.Tensor) -> NonFiniteKind | None:
    low, high = map(float, tensor.aminmax())
    if math.isnan(high):
        return "a NaN"
    return "an infinity" if math.isinf(low) or math.isinf(high) else None
