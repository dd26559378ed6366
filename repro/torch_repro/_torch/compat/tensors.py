"""Reads the internals of tensors: their storage, base, version counter and subclass."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake as is_fake
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves


def flatten(value: Any) -> list[Any]:
    return list(tree_leaves(value))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in flatten(value) if isinstance(leaf, torch.Tensor)]


def is_wrapper(tensor: torch.Tensor) -> bool:
    return bool(is_traceable_wrapper_subclass(tensor))


def unwrap(tensor: Any) -> tuple[dict[str, Any], Any]:
    names, context = tensor.__tensor_flatten__()
    return {name: getattr(tensor, name) for name in names}, context


def has_memory(tensor: torch.Tensor) -> bool:
    """Says whether the tensor is a plain strided view of a storage whose bytes can be read."""
    special = tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided
    batched = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    dispatches = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return not (special or batched or dispatches or tensor._is_zerotensor())


def storage_identity(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def negated_view(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


def is_static(tensor: torch.Tensor) -> bool:
    return bool(getattr(tensor, "_dynamo_static_input_type", None))


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides our own use of tensors from the program's modes and subclasses."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def memory(storage: torch.UntypedStorage, start: int, stop: int) -> memoryview:
    """Returns a view of a CPU storage's bytes, without copying. The caller must keep the storage alive."""
    if start == stop:
        return memoryview(b"")
    return memoryview((ctypes.c_ubyte * (stop - start)).from_address(storage.data_ptr() + start)).cast("B")
