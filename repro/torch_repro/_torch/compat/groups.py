"""Looks up process groups, and makes fake ones so that a graph with a collective can replay in one process."""

import contextlib
from collections.abc import Iterator
from typing import Any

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
