"""Saves real values as a case's input declarations and blobs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from torch_repro._case.edit import Namer
from torch_repro._case.graph import Var, map_leaves
from torch_repro._case.inputs import (
    Constant,
    Data,
    Full,
    Input,
    Randn,
    Storage,
    Stored,
    Tensor,
    ViewOf,
    Wrapper,
    dense_strides,
    extent,
)
from torch_repro._store.blobs import PIECE_BYTES, Blobs
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.user_code import UnsavableError, saving
from torch_repro._torch.compat import symbols, tensors

# A batch may be a view of a whole data set. Unused bytes beyond this many are left out.
_SLACK_BYTES = 1 << 20
_PAGE_BYTES = 4096


def save_storage(
    storage: torch.UntypedStorage, blobs: Blobs, start: int = 0, stop: int | None = None
) -> Storage:
    stop = storage.nbytes() if stop is None else stop
    pieces = []
    for first in range(start, stop, PIECE_BYTES):
        last = min(first + PIECE_BYTES, stop)
        if storage.device.type == "cpu":
            pieces.append(blobs.put(tensors.memory(storage, first, last)))
        else:
            host = storage[first:last].cpu()
            pieces.append(blobs.put(tensors.memory(host, 0, last - first)))
    return Storage(tuple(pieces), stop - start)


def layout_of(tensor: torch.Tensor, data: Data) -> Tensor:
    shape, stride = tuple(map(_hint, tensor.shape)), tuple(map(_hint, tensor.stride()))
    role = "buffer" if tensors.is_static(tensor) else ""
    return Tensor(
        data,
        shape,
        str(tensor.dtype).removeprefix("torch."),
        None if stride == dense_strides(shape) else stride,
        _hint(tensor.storage_offset()),
        str(tensor.device),
        tensor.requires_grad,
        tensor.is_leaf,
        "parameter" if isinstance(tensor, torch.nn.Parameter) else role,
        tensor.is_neg(),
        tensor.is_conj(),
    )


def _hint(size: Any) -> int:
    return (symbols.hint_of(size) or 0) if isinstance(size, torch.SymInt) else int(size)


def save_values(
    values: dict[str, Any],
    blobs: Blobs,
    namer: Namer,
    references: ObjectNames,
    earlier: Mapping[int, torch.UntypedStorage] | None = None,
    *,
    made_up: bool = False,
) -> dict[str, Input]:
    """Writes the values' data to `blobs`, and returns their declarations.

    Tensors that share a storage stay aliased. A fake tensor has no values, so it is declared with generated ones.
    `earlier` has copies to save in the place of storages that have changed, by `tensors.storage_identity`.
    With `made_up`, no tensor is read but the CPU's scalars.
    """
    return _Saver(values, blobs, namer, references, earlier or {}, made_up).declared


class _Saver:
    def __init__(
        self,
        values: dict[str, Any],
        blobs: Blobs,
        namer: Namer,
        references: ObjectNames,
        earlier: Mapping[int, torch.UntypedStorage],
        made_up: bool,
    ) -> None:
        self.declared: dict[str, Input] = {}
        self._earlier, self._made_up = earlier, made_up
        self._blobs, self._namer, self._references = blobs, namer, references
        self._storages: dict[int, tuple[str, int, bool]] = {}
        self._sharing: dict[int, list[torch.Tensor]] = defaultdict(list)
        self._names = {id(value): name for name, value in reversed(values.items())}
        for tensor in tensors.tensors_in(list(values.values())):
            self._group_by_storage(tensor)
        for name, value in values.items():
            if name not in self.declared:
                with saving(f"the input `{name}`"):
                    self._declare(name, value)

    def _group_by_storage(self, tensor: torch.Tensor) -> None:
        if tensors.has_memory(tensor):
            self._sharing[tensors.storage_identity(tensor)].append(tensor)
        elif tensors.is_wrapper(tensor):
            for part in tensors.tensors_in(tensors.unwrap(tensor)[0]):
                self._group_by_storage(part)

    def _declare(self, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor) and self._names.get(id(value), name) == name:
            self.declared[name] = self._tensor(value)
        elif isinstance(value, torch.SymInt):
            self.declared[name] = Constant(_hint(value))
        else:
            self.declared[name] = Constant(self._argument(value))

    def _argument(self, value: Any) -> Any:
        def leaf(item: Any) -> Any:
            return self._variable(item) if isinstance(item, torch.Tensor) else self._references.argument(item)

        return map_leaves(value, leaf) if tensors.tensors_in(value) else self._references.argument(value)

    def _variable(self, tensor: torch.Tensor) -> Var:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = self._namer("part")
        name = self._names[id(tensor)]
        if name not in self.declared:
            self._declare(name, tensor)
        return Var(name)

    def _tensor(self, tensor: torch.Tensor) -> Tensor:
        if tensors.is_wrapper(tensor):
            inner, context = tensors.unwrap(tensor)
            cls, context = self._references.argument((type(tensor), context))
            return layout_of(tensor, Wrapper(cls, self._argument(inner), context))
        if tensors.is_fake(tensor) or (self._made_up and (tensor.dim() or not tensor.is_cpu)):
            return layout_of(tensor, Randn(len(self.declared)) if tensor.is_floating_point() else Full(0))
        if not tensors.has_memory(tensor):
            raise UnsavableError(
                f"a {type(tensor).__name__} of layout {tensor.layout} on {tensor.device} has no strided memory to copy",
                "To check this graph, pass it an ordinary dense tensor, outside any torch.func transform",
            )
        sharing = self._sharing[tensors.storage_identity(tensor)]
        storage, start, whole = self._storage(tensor, sharing)
        base = tensors.base_of(tensor)
        if (
            base is not None
            and len(sharing) > 1
            and whole
            and tensors.has_memory(base)
            and base.dtype == tensor.dtype
        ):
            return layout_of(tensor, ViewOf(self._variable(base).name))
        offset = int(tensor.storage_offset()) - start // tensor.element_size()
        return replace(layout_of(tensor, Stored(storage)), offset=max(offset, 0))

    def _storage(self, tensor: torch.Tensor, sharing: list[torch.Tensor]) -> tuple[str, int, bool]:
        identity = tensors.storage_identity(tensor)
        if identity not in self._storages:
            storage = self._earlier.get(identity, tensor.untyped_storage())
            start = (
                min(int(t.storage_offset()) * t.element_size() for t in sharing) // _PAGE_BYTES * _PAGE_BYTES
            )
            stop = max(
                extent(t.shape, t.stride(), int(t.storage_offset())) * t.element_size() for t in sharing
            )
            if stop > storage.nbytes():
                raise UnsavableError(
                    "the tensor's storage has been freed or shrunk",
                    "To check this graph, keep the storage allocated until the compiled function has been called",
                )
            if whole := storage.nbytes() - (stop - start) <= _SLACK_BYTES:
                start, stop = 0, storage.nbytes()
            name = self._namer(f"buf{len(self._storages)}")
            self.declared[name] = save_storage(storage, self._blobs, min(start, stop), stop)
            self._storages[identity] = (name, start, whole)
        return self._storages[identity]
