"""Puts generated data in the place of storages whose blobs are not available."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._case.inputs import Data, Full, Input, Randint, Randn, Storage, Stored, Tensor, ViewOf


def with_generated_data(case: Case, storages: Collection[str]) -> Case:
    """Replaces these storages with generated data. Tensors of one storage and one dtype stay aliased."""
    readers = {
        name: (tensor.data.storage, tensor.dtype)
        for name, tensor in case.tensors.items()
        if isinstance(tensor.data, Stored) and tensor.data.storage in storages
    }
    viewed = {tensor.data.base for tensor in case.tensors.values() if isinstance(tensor.data, ViewOf)}
    sharing, namer = Counter(readers.values()), Namer.beside(case)
    bases: dict[tuple[str, str], str] = {}
    inputs: dict[str, Input] = {}
    for name, item in case.inputs.items():
        if name in readers and isinstance(item, Tensor):
            key, data = readers[name], _data(item, seed=len(inputs))
            storage = case.inputs[key[0]]
            assert isinstance(storage, Storage)
            # Another view may reach the rest of the storage.
            if sharing[key] > 1 or name in viewed:
                if key not in bases:
                    bases[key] = namer("base")
                    shape = (storage.nbytes // item.item_bytes,)
                    inputs[bases[key]] = Tensor(data, shape, item.dtype, device=item.device)
                data = ViewOf(bases[key])
            inputs[name] = replace(item, data=data)
        elif name not in storages:
            inputs[name] = item
    return replace(case, inputs=inputs)


def _data(tensor: Tensor, seed: int) -> Data:
    if tensor.is_floating:
        return Randn(seed)
    # An integer may be an index, and zero is in range until `_replay/indices.py` has found the range.
    return Randint(0, 2, seed) if tensor.dtype == "bool" else Full(0)
