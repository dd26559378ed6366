"""The worker tasks behind standalone.py and kernel.py. `_torch/worker/handlers.py` has the function for each."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from torch_repro._replay.tasks import CaseTask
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


@dataclass(frozen=True)
class TritonCompilation:
    """One call of `triton.compile`. `module` is the generated file that defines the kernel `name`.

    The other fields are the call's arguments, as Python source.
    """

    name: str
    module: str
    signature: str
    constants: str
    attributes: str
    options: str
    target: str


@dataclass(frozen=True)
class FindFailingKernel(CaseTask[TritonCompilation | None]):
    """Compiles a case, and gives the last call of Triton's compiler if that did not return."""
