"""Values to try in the place of a tensor's own. They follow from its dtype and from shapes, never from its data."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.inputs import Data, Full, Literal, Randint, Randn, Tensor, ViewOf, Wrapper

# Each starts a range of whole numbers that ends at ten times as much.
_POWERS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 17)
_FRACTIONS = (0.5, 2.5, 0.1, 1e-2, 1e-4, 1e-6, 1e-9, 1e-12, 1e-20, 1e-30, 1e-40)
_HUGE = (6e4, 1e20, 1e30, 3e38, 1e300)
_SPECIAL = (math.nan, math.inf, -math.inf, -0.0)
_ORDINARY = (0.75, -1.25, 1.5, -0.375, 2.125)
_LARGEST_FLOAT = {"float16": 65504.0, "float64": 1.7e308, "complex128": 1.7e308}
# Beyond this many values, a literal is no longer something to read.
_MOST_LITERAL_VALUES = 256


def synthetic_values(case: Case, tensor: Tensor, seed: int) -> list[Data]:
    """Lists the values to try, the most ordinary first, so that a result looks odd only where the bug needs that."""
    if tensor.dtype == "bool":
        return [Randint(0, 2, seed), Full(1), Full(0)]
    values = _floats(tensor, seed) if tensor.is_floating else _integers(case, tensor, seed)
    return list({repr(data): data for data in (*values, *_literals(tensor))}.values())


def is_synthetic(case: Case, tensor: Tensor) -> bool:
    """Whether a tensor holds none of the user's data.

    A view or a wrapper holds nothing of its own: the tensors that it is made from are checked separately.
    """
    data = tensor.data
    if isinstance(data, Randn | ViewOf | Wrapper):
        return True
    # Compared as text, since NaN equals nothing.
    return repr(replace(data, seed=0) if isinstance(data, Randint) else data) in map(
        repr, synthetic_values(case, tensor, 0)
    )


def _floats(tensor: Tensor, seed: int) -> Iterator[Data]:
    largest = _LARGEST_FLOAT.get(tensor.dtype, 400.0 if tensor.item_bytes == 1 else 3.3e38)
    yield from (Randn(seed), Randint(1, 10, seed), Randint(-9, 0, seed), Randint(0, 2, seed))
    yield from (Full(1), Full(0), Full(-1))
    yield from _scales(-largest, largest, seed)
    yield from (Full(sign * value) for value in (*_FRACTIONS, *_HUGE) if value <= largest for sign in (1, -1))
    yield from map(Full, _SPECIAL)


def _integers(case: Case, tensor: Tensor, seed: int) -> Iterator[Data]:
    bits = 8 * tensor.item_bytes
    low = 0 if tensor.dtype.startswith("u") else -(1 << (bits - 1))
    high = min(low + (1 << bits), 1 << 63) - 1
    # An integer is often an index into one of the other tensors.
    sizes = {size for other in case.tensors.values() for size in case.shape_of(other) if 2 < size <= high}
    yield from (Randint(0, 2, seed), Full(0), Full(1), Randint(1, 10, seed))
    yield from (Randint(0, size, seed) for size in sorted(sizes))
    if low < 0:
        # -100 is the label that PyTorch's losses ignore.
        yield from (Full(-1), Randint(-9, 0, seed), Randint(-9, 10, seed), Full(-100))
    yield from (Full(value) for value in range(2, 10))
    yield from _scales(low, high, seed)
    yield from (Full(high), Full(low))


def _scales(low: float, high: float, seed: int) -> Iterator[Data]:
    for start in (10**power for power in _POWERS):
        end = 10 * start
        ranges = ((start, end), (-end, -start), (-end, end))
        yield from (Randint(first, last, seed) for first, last in ranges if low <= first and last <= high)


def _literals(tensor: Tensor) -> Iterator[Data]:
    """Yields values for a small tensor whose bug needs an order, or one odd value among ordinary ones."""
    sizes = [size for size in tensor.shape if isinstance(size, int)]
    count = math.prod(sizes)
    if len(sizes) < len(tensor.shape) or not 1 < count <= _MOST_LITERAL_VALUES:
        return
    if tensor.is_floating or count < 128:
        yield from (Literal(list(range(count))), Literal(list(reversed(range(count)))))
    if tensor.is_floating:
        ordinary = list(itertools.islice(itertools.cycle(_ORDINARY), count))
        yield from (Literal([value * scale for value in ordinary]) for scale in (1e-3, 1e-6, 1e-20))
        for odd in (*_SPECIAL, 1e4):
            yield from (Literal([odd, *ordinary[1:]]), Literal([*ordinary[:-1], odd]))
