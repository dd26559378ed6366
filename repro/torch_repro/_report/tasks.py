"""The worker task that tries a standalone script. `_torch/worker/handlers.py` has its function."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from torch_repro._workers.task import Task


@dataclass(frozen=True)
class RunScript(Task[int | str]):
    """Runs a script, and gives its exit status, or the traceback of an error that it did not expect."""

    path: Path
    compiling: bool

    @property
    def user_code(self) -> Hashable:
        # A script expects a process that has done nothing else.
        return object()

    def spoils_worker(self, result: int | str) -> bool:
        return True
