"""Keeps a large replay's tensors in temporary files, so that it needs no more memory than the job did.

A paged tensor is an ordinary CPU tensor whose memory is a mapped file. The operating system reads it in when an
operation uses it, and `release` lets it go again.
"""

import contextlib
import ctypes
import mmap
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._torch.case.load import Transform
from torch_repro._torch.compat import tensors

# Paging a case or a tensor below these sizes would cost time and save little.
LARGE_CASE_BYTES = 32 << 20
_SMALL_TENSOR_BYTES = 64 << 10
_CHUNK = 1 << 16


class _Segment:
    """One mapped file, filled from its start. It lives as long as a tensor in it does."""

    def __init__(self, size: int) -> None:
        self.used, self._file = 0, tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(size)
        self.memory = mmap.mmap(self._file.fileno(), size)
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        _mappings[self.memory] = range(self._address, self._address + size)
        weakref.finalize(self, self._file.close)

    def append(self, chunks: Iterator[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
        start = self._file.seek(self.used)
        # A full disk is an error here, where a write through the mapping would be a crash.
        for chunk in chunks:
            dense = torch.empty(chunk.shape, dtype=dtype, device="cpu").copy_(chunk)
            self._file.write(tensors.memory(dense.untyped_storage(), 0, dense.nbytes))
        self._file.flush()
        size = self._file.tell() - start
        self.used += size + -size % mmap.PAGESIZE
        return torch.frombuffer(self.memory, dtype=dtype, count=size // dtype.itemsize, offset=start)


_mappings: "weakref.WeakKeyDictionary[mmap.mmap, range]" = weakref.WeakKeyDictionary()


def release() -> None:
    """Drops every paged tensor from this process's memory. Their values stay in their files."""
    for memory in list(_mappings):
        memory.madvise(mmap.MADV_DONTNEED)


def is_worth_paging(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and tensors.has_memory(value)
        # An expanded tensor takes less room as it is.
        and _SMALL_TENSOR_BYTES < value.nbytes <= value.untyped_storage().nbytes()
        and not any(value.data_ptr() in addresses for addresses in _mappings.values())
    )


class Pager:
    """Makes paged copies. Its files are deleted once it and the copies are gone."""

    def __init__(self) -> None:
        self._segment: _Segment | None = None

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns a contiguous copy on the CPU."""
        chunks = tensor.detach().reshape(-1).split(_CHUNK)
        return self._write(iter(chunks), tensor.numel(), tensor.dtype).view(tensor.shape)

    def transforming(self, transform: Transform) -> Transform:
        """Returns a transform that works a chunk at a time, and gives a paged result."""

        def paged(name: str, flat: torch.Tensor) -> torch.Tensor:
            if not (flat.is_cpu and is_worth_paging(flat)):
                return transform(name, flat)
            if (sample := transform(name, first := flat[:1])) is first:
                return flat
            chunks = (transform(f"{name} {number}", chunk) for number, chunk in enumerate(flat.split(_CHUNK)))
            return self._write(chunks, flat.numel(), sample.dtype)

        return paged

    def _write(self, chunks: Iterator[torch.Tensor], count: int, dtype: torch.dtype) -> torch.Tensor:
        size, segment = count * dtype.itemsize, self._segment
        if not segment or segment.used + size > len(segment.memory):
            # Doubling keeps the files few. A file takes room only for what is written to it.
            self._segment = segment = _Segment(
                max(size, 2 * len(segment.memory) if segment else LARGE_CASE_BYTES)
            )
        with torch.no_grad():
            return segment.append(chunks, dtype)


@contextlib.contextmanager
def paging_autograd(case: Case, values: dict[str, Any]) -> Iterator[None]:
    """Pages what autograd saves for the backward pass, and each input's gradient as soon as it is complete."""
    activations, gradients = Pager(), Pager()
    given = [values[name] for name in case.given if tensors.has_memory(values[name])]
    inputs = set(map(tensors.storage_identity, given))

    def pack(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.device, int]:
        is_paged = is_worth_paging(tensor) and tensors.storage_identity(tensor) not in inputs
        kept = activations.copy(tensor) if is_paged else tensor.detach()
        release()
        return kept, tensor.device, tensors.version(kept)

    def unpack(packed: tuple[torch.Tensor, torch.device, int]) -> torch.Tensor:
        kept, device, version = packed
        release()
        # Autograd leaves this check to the hooks.
        if tensors.version(kept) != version:
            raise RuntimeError(
                "A tensor that the backward pass needs has been modified by an inplace operation."
            )
        return kept.to(device)

    def page_gradient(tensor: torch.Tensor) -> None:
        if tensor.grad is not None and tensor.is_cpu and is_worth_paging(tensor.grad):
            tensor.grad = gradients.copy(tensor.grad)
        release()

    for tensor in given:
        if tensor.requires_grad and tensor.is_leaf:
            tensor.register_post_accumulate_grad_hook(page_gradient)
    # `torch.func.grad` refuses such hooks.
    refuses_hooks = any("saved_tensors_hooks" in name for name in dotted_names(case))
    with (
        contextlib.nullcontext() if refuses_hooks else torch.autograd.graph.saved_tensors_hooks(pack, unpack)
    ):
        yield
