"""Writes a tensor as a call of `v1.saved_tensor`, and builds it again from that."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from torch_repro._case.inputs import dense_strides, extent
from torch_repro._source.case import SAVED_TENSOR
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.save import save_storage
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import tensors

# The size above which a tensor is large, and above which unused bytes of its storage are left out.
LARGE_BYTES = 1 << 20

# Where the case that this process replays has its blobs.
blobs_of_replay: list[Blobs] = []


class TensorWriter:
    """Writes the tensors of one call. Those that share a storage go on sharing it."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._owners: dict[int, tuple[str, weakref.ref[torch.Tensor]]] = {}

    def code_for(self, tensor: torch.Tensor, name: str) -> str:
        """Returns the code for a tensor's data. `name` is the variable that it will have."""
        shape = tuple(tensor.shape) if not tensor.is_nested else ()
        if tensor.is_meta:
            return f"torch.empty({shape}, dtype={tensor.dtype}, device='meta')"
        if not tensors.has_memory(tensor) or tensors.is_fake(tensor):
            raise UnsavableError(f"a {type(tensor).__name__} of layout {tensor.layout} has no memory to copy")
        stride, offset, storage = tensor.stride(), int(tensor.storage_offset()), tensor.untyped_storage()
        flips = ".conj()" * tensor.is_conj()
        owner, reference = self._owners.get(tensors.storage_identity(tensor), ("", lambda: None))
        if (first := reference()) is not None and first.dtype == tensor.dtype and not first.is_conj():
            detached = ".detach()" * first.requires_grad
            return f"{owner}{detached}.as_strided({shape}, {stride}, {offset}){flips}"
        start, stop = offset * tensor.element_size(), extent(shape, stride, offset) * tensor.element_size()
        if stop > storage.nbytes():
            raise UnsavableError("a tensor's storage has been freed")
        if storage.nbytes() - (stop - start) <= LARGE_BYTES:
            start, stop = 0, storage.nbytes()
            self._owners[tensors.storage_identity(tensor)] = (name, weakref.ref(tensor))
        else:
            offset = 0
        pieces = save_storage(storage, self._blobs, min(start, stop), stop).pieces
        arguments = [repr(pieces[0] if len(pieces) == 1 else list(pieces)), repr(shape)]
        arguments += [f"dtype={tensor.dtype}"] * (tensor.dtype != torch.float32)
        arguments += [f"stride={stride}"] * (stride != dense_strides(shape))
        arguments += [f"offset={offset}"] * bool(offset)
        arguments += [f"device={str(tensor.device)!r}"] * (not tensor.is_cpu)
        return f"{SAVED_TENSOR}({', '.join(arguments)}){flips}{'.neg()' * tensor.is_neg()}"


def load(
    digests: str | Sequence[str], shape: Sequence[int], dtype: Any, stride: Any, offset: int, device: str
) -> torch.Tensor:
    blobs = blobs_of_replay[-1]
    # A private mapping: runs share the file's pages, and a write copies only the page that it touches.
    pieces = [
        torch.from_file(str(blobs.path(digest)), False, blobs.size(digest), dtype=torch.uint8)
        for digest in ([digests] if isinstance(digests, str) else digests)
    ]
    is_mapped = len(pieces) == 1 and len(pieces[0]) >= LARGE_BYTES
    raw = pieces[0] if is_mapped else torch.cat([torch.empty(0, dtype=torch.uint8), *pieces])
    empty = torch.empty(0, dtype=dtype or torch.float32, device=device)
    return empty.set_(raw.to(device).untyped_storage(), offset, shape, stride or dense_strides(shape))
