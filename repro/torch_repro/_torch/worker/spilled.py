"""Holds a finished run's effects in temporary files, so that only one run is in memory at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from torch_repro._torch.compat import tensors
from torch_repro._torch.worker import paging
from torch_repro._torch.worker.accuracy import identical
from torch_repro._torch.worker.effects import Effect, Effects


class Spilled(Mapping[Effect, Any]):
    """A run's effects, which are read back one at a time. A small run is kept as it is.

    An effect that is identical in `earlier`, as a weight that is only read is, is not written again.
    """

    def __init__(self, effects: Effects, earlier: "Spilled | None" = None) -> None:
        self._effects = dict(effects)
        self._devices = {key: item.device for key, item in effects.items() if isinstance(item, torch.Tensor)}
        if (
            sum(item.numel() * item.itemsize for item in tensors.tensors_in(list(effects.values())))
            < paging.LARGE_CASE_BYTES
        ):
            return
        pager = paging.Pager()
        for key, value in effects.items():
            if paging.is_worth_paging(value):
                is_known = earlier is not None and key in earlier and identical(value, earlier[key])
                self._effects[key] = earlier._effects[key] if earlier and is_known else pager.copy(value)
        paging.release()

    def __getitem__(self, key: Effect) -> Any:
        paging.release()
        return self._effects[key].to(self._devices[key]) if key in self._devices else self._effects[key]

    def __contains__(self, key: object) -> bool:
        return key in self._effects

    def __iter__(self) -> Iterator[Effect]:
        return iter(self._effects)

    def __len__(self) -> int:
        return len(self._effects)
