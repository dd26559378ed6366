"""Makes random numbers independent of strides.

torch fills a tensor in the order of its memory. The compiler may choose another layout than eager, and the same
stream would then put the same numbers in other places.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch

# Every `rand_like` and dropout comes down to one of these.
_FILLING = (
    "uniform_",
    "normal_",
    "bernoulli_.float",
    "bernoulli_.Tensor",
    "exponential_",
    "random_",
    "random_.from",
    "random_.to",
    "log_normal_",
    "cauchy_",
    "geometric_",
)


@contextlib.contextmanager
def in_logical_order(device: str) -> Iterator[None]:
    key = device.partition(":")[0].upper()
    wrappers: dict[str, Any] = dict.fromkeys(_FILLING, _fill) | {"native_dropout": _dropout}
    with torch.library._scoped_library("aten", "IMPL") as library:
        if key in ("CPU", "CUDA"):
            # torch warns that a kernel is overridden.
            with warnings.catch_warnings(action="ignore"):
                for name, wrapper in wrappers.items():
                    kernel = torch.library.get_kernel(f"aten::{name}", key)
                    library.impl(name, functools.partial(wrapper, kernel), key, with_keyset=True)
        yield


def _fill(kernel: Any, keys: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if tensor.is_contiguous():
        return kernel.call_boxed(keys, tensor, *args, **kwargs)
    dense = torch.empty_like(tensor, memory_format=torch.contiguous_format)
    return tensor.copy_(kernel.call_boxed(keys, dense, *args, **kwargs))


def _dropout(kernel: Any, keys: Any, tensor: torch.Tensor, *args: Any) -> Any:
    results = kernel.call_boxed(keys, tensor.contiguous(), *args)
    return tuple(torch.empty_like(tensor, dtype=result.dtype).copy_(result) for result in results)
