"""Says when steps of an analysis may overlap, and runs them in the background."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from torch_repro._case.case import Case
from torch_repro._workers.pool import Workers

T = TypeVar("T")

MOST_BYTES_TO_OVERLAP = 64 << 20


def is_worth_overlapping(workers: Workers, case: Case) -> bool:
    """Whether two workers may run the whole graph at the same time, which doubles the memory that it needs."""
    return workers.count > 1 and case.tensor_bytes <= MOST_BYTES_TO_OVERLAP


def in_background(step: Callable[[], T]) -> Future[T]:
    """Nothing waits for the thread after an error or Ctrl-C. It ends when the workers are closed."""
    thread = ThreadPoolExecutor(1)
    future = thread.submit(step)
    thread.shutdown(wait=False)
    return future
