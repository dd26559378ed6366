"""Finds valid and varied values for the generated inputs that a graph uses as indices.

The graph is run eagerly to learn each input's range, and then again with the new values. A range that an operator
still rejects is narrowed, as an input may be shifted or scaled on its way to becoming an index.
"""

import contextlib
import math
from dataclasses import dataclass, replace

import torch

from torch_repro._case.case import Case
from torch_repro._case.inputs import Data, Full, Literal, Randint
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.phases import EAGER
from torch_repro._replay.tasks import IndexValues
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat.indexing import IndexUse, IndexWatcher
from torch_repro._torch.worker import state
from torch_repro._torch.worker.effects import Eager, EagerError
from torch_repro._torch.worker.tracker import tracker

_MOST_RUNS = 24
# Values that `make.randint` cannot draw are written out in repro.py.
_MOST_WRITTEN_VALUES = 1 << 16
# How many values an input takes when no operator bounds it from above, as with a divisor.
_UNBOUNDED_SPAN = 8


def search(serialized: SerializedCase, names: list[str]) -> IndexValues:
    with contextlib.ExitStack() as stack:
        try:
            loaded = state.load(serialized)
            stack.enter_context(state.configured(loaded))
            loaded.module(loaded.inputs())
        except Exception:
            # The replay that follows says what cannot be loaded.
            return IndexValues({})
        with tracker.during(EAGER):
            return _search(loaded, names)


def _search(loaded: Loaded, names: list[str]) -> IndexValues:
    case, choices = loaded.case, dict[str, _Choice]()
    results = []
    for _ in range(_MOST_RUNS):
        tried = IndexValues({name: choice.data(case, name) for name, choice in choices.items()})
        uses, ran = _watch(Loaded(tried.applied_to(case), loaded.blobs), names)
        unsatisfied = next((use.operator for use in uses if not use.is_valid), "")
        results.append(((ran, not unsatisfied), replace(tried, unsatisfied=unsatisfied)))
        if (revised := _revised(choices, uses, case)) == choices:
            break
        choices = revised
    # Of equally good attempts the last is taken, as the first has only zeros.
    return max(reversed(results), key=lambda result: result[0])[1]


def _watch(loaded: Loaded, names: list[str]) -> tuple[list[IndexUse], bool]:
    """Runs the graph in eager. Returns each use of these inputs as indices, and whether it ran to its end."""
    values = loaded.inputs()
    interpreter = Eager(loaded.module(values))
    watcher = IndexWatcher({name: values[name] for name in names})
    state.seed(loaded)
    with contextlib.suppress(EagerError), state.calling(loaded, inference=False), watcher:
        interpreter.run(*(values[name] for name in loaded.case.graph.params))
        return watcher.uses, True
    return watcher.uses, False


@dataclass(frozen=True)
class _Choice:
    """The values to try for one input: integers from `low` up to `high`, or else `example`.

    `distinct` counts the attempts to avoid repeats: first in the whole tensor, then along each dimension.
    """

    low: int
    high: int
    distinct: int = 0
    example: Data | None = None

    def data(self, case: Case, name: str) -> Data:
        if self.example:
            return self.example
        shape, seed = case.shape_of(case.tensors[name]), list(case.inputs).index(name)
        count, span = math.prod(shape), self.high - self.low
        if self.distinct and shape and 0 < count <= _MOST_WRITTEN_VALUES:
            along = -min(self.distinct - 1, len(shape))
            length = shape[along] if self.distinct > 1 else count
            if length <= span:
                generator = torch.Generator().manual_seed(seed)
                rows = [torch.randperm(span, generator=generator)[:length] for _ in range(count // length)]
                values = torch.stack(rows) + self.low
                if self.distinct > 1:
                    others = [size for n, size in enumerate(shape) if n != along % len(shape)]
                    values = values.reshape(*others, length).movedim(-1, along)
                return Literal(values.reshape(shape).tolist())
        return Randint(self.low, self.high, seed)

    def narrowed(self, use: IndexUse) -> "_Choice":
        """Returns a range that should satisfy `use`. A small excess is taken for a shift, a large one for a scale."""
        span = self.high - self.low
        high = self.high - (use.above if use.above <= span // 2 else span // 2)
        low = self.low + use.below
        return replace(self, low=low, high=max(high, low + 1))


def _revised(choices: dict[str, _Choice], uses: list[IndexUse], case: Case) -> dict[str, _Choice]:
    revised = dict(choices)
    for name in {name for use in uses for name in use.inputs}:
        own, tensor = [use for use in uses if name in use.inputs], case.tensors[name]
        shape = case.shape_of(tensor)
        if name not in choices:
            low = max(0, *(use.requirement.low for use in own))
            highs = [use.requirement.high for use in own if use.requirement.high is not None]
            high = min(min(highs, default=low + _UNBOUNDED_SPAN), _exact_below(tensor.dtype))
            revised[name] = _Choice(low, max(high, low + 1), example=_example(own, shape))
        elif outside := [use for use in own if use.below or use.above]:
            revised[name] = choices[name].narrowed(max(outside, key=lambda use: use.below + use.above))
        elif any(use.requirement.repeats for use in own) and choices[name].distinct <= len(shape):
            revised[name] = replace(choices[name], distinct=choices[name].distinct + 1)
    return revised


def _example(uses: list[IndexUse], shape: tuple[int, ...]) -> Data | None:
    for example in (use.requirement.example for use in uses):
        if example is not None and example.numel() == math.prod(shape):
            if example.min() == example.max():
                return Full(int(example.min()))
            if example.numel() <= _MOST_WRITTEN_VALUES:
                return Literal(example.reshape(shape).tolist())
    return None


def _exact_below(name: str) -> int:
    """Returns a bound up to which the named dtype holds every whole number exactly."""
    dtype = getattr(torch, name)
    return int(2 / torch.finfo(dtype).eps) if dtype.is_floating_point else torch.iinfo(dtype).max
