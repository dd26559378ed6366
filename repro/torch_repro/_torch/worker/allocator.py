"""Sets options of glibc's malloc, which holds the CPU's tensors. With another C library, nothing here has an effect."""

import contextlib
import ctypes
from collections.abc import Iterator

_M_MMAP_THRESHOLD, _M_PERTURB = -3, -6
_LARGE_BLOCK_BYTES = 1 << 20


def _set(option: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(option, value)


def return_large_blocks_when_freed() -> None:
    """By default, freed blocks of up to 32 MiB stay in the heap, which then grows to many times the live tensors."""
    _set(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


@contextlib.contextmanager
def patterned_memory() -> Iterator[None]:
    """Fills new memory with a fixed byte. A kernel that reads what it never wrote is then wrong alike each time."""
    _set(_M_PERTURB, 0xBB)
    try:
        yield
    finally:
        _set(_M_PERTURB, 0)
