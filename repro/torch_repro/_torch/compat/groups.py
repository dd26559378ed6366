"""Looks up process groups, watches collectives, and makes the fake groups that let one process replay them."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist


def group_size(name: str) -> int | None:
    if not (dist.is_available() and dist.is_initialized()):
        return None
    try:
        return int(find_group(name).size())
    except (RuntimeError, ValueError):
        return None


def find_group(name: str) -> Any:
    return dist.distributed_c10d._resolve_process_group(name)  # type: ignore[attr-defined,arg-type]


def name_of_group(value: object) -> str | None:
    return str(value.group_name) if dist.is_available() and isinstance(value, dist.ProcessGroup) else None


def rank() -> int | None:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else None


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def is_wait(target: str) -> bool:
    """Says whether a graph's call is the one that gives a collective's result."""
    return "c10d_functional.wait_tensor" in target


@contextlib.contextmanager
def watching_waits(received: Callable[[torch.Tensor], None]) -> Iterator[None]:
    """Calls `received` with the result of each functional collective, as soon as it has arrived."""

    def wait(kernel: Any, keys: Any, tensor: torch.Tensor) -> Any:
        received(result := kernel.call_boxed(keys, tensor))
        return result

    with torch.library._scoped_library("_c10d_functional", "IMPL") as library:
        # torch warns that a kernel is overridden.
        with warnings.catch_warnings(action="ignore"):
            for key in ("CPU", "CUDA"):
                kernel = torch.library.get_kernel("_c10d_functional::wait_tensor", key)
                library.impl("wait_tensor", functools.partial(wait, kernel), key, with_keyset=True)
        yield


@contextlib.contextmanager
def stand_in_groups(sizes: dict[str, int]) -> Iterator[None]:
    """Registers a fake process group of each name and size while the context is open.

    torch's fake backend gives results of the right shapes without peers, to eager and compiled code alike.
    """
    if not sizes:
        yield
        return
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=max(sizes.values()))
    try:
        for name, size in sizes.items():
            if group_size(name) != size:
                group = dist.new_group(list(range(size)))
                dist.distributed_c10d._unregister_process_group(name)  # type: ignore[attr-defined,arg-type]
                dist.distributed_c10d._register_process_group(name, group)  # type: ignore[attr-defined,arg-type]
        yield
    finally:
        dist.destroy_process_group()
