"""Holds a run's effects with the large tensors in a temporary file, to be read back one at a time."""

import functools
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from torch_repro._torch.compat import tensors
from torch_repro._torch.worker.effects import Effect, Effects

_SPILLED_BYTES = 4 << 20


class Spilled(Mapping[Effect, Any]):
    def __init__(self, effects: Effects) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._effects = {key: self._spilled(value) for key, value in effects.items()}

    def _spilled(self, value: Any) -> Callable[[], Any]:
        if not (
            isinstance(value, torch.Tensor) and tensors.has_memory(value) and value.nbytes > _SPILLED_BYTES
        ):
            return lambda: value
        host = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value)
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(tensors.memory(host.untyped_storage(), 0, host.nbytes))
        return functools.partial(self._read, start, host.shape, host.dtype, value.device)

    def _read(self, start: int, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        host = torch.empty(shape, dtype=dtype, device="cpu")
        self._file.seek(start)
        self._file.readinto(tensors.memory(host.untyped_storage(), 0, host.nbytes))
        return host.to(device)

    def __getitem__(self, key: Effect) -> Any:
        return self._effects[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._effects

    def __iter__(self) -> Iterator[Effect]:
        return iter(self._effects)

    def __len__(self) -> int:
        return len(self._effects)
