"""What a worker is sent, and what comes back if it does not answer."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, cast

Result = TypeVar("Result")

_handlers: dict[type, Callable[[Any], Any]] = {}


@dataclass(frozen=True)
class Task(Generic[Result]):
    """A request to a worker. A subclass has the arguments as its fields, and names the type of its result.

    The driver cannot import the code that does the work, as that code imports torch. So the worker's side
    registers it with `handler`, and mypy checks both sides against this one class:

        @dataclass(frozen=True)
        class ReadHardware(Task[Hardware]):
            device: str

        @ReadHardware.handler  # in _torch/worker/handlers.py
        def read_hardware(task: ReadHardware) -> Hardware: ...

        hardware = workers.call(ReadHardware("cpu"))  # in the driver
    """

    @property
    def user_code(self) -> Hashable:
        """Identifies the user's code that the task loads.

        A process cannot unload that code, so tasks that differ here never share a process.
        """
        return None

    @property
    def variables(self) -> Mapping[str, str] | None:
        """The environment variables that a long-lived worker must have had from its start, or None if any will do.

        CUDA and cuBLAS read theirs once.
        """
        return None

    def spoils_worker(self, result: Result) -> bool:
        """Tells whether the process may be damaged after this result, and must not run another task."""
        return False

    @classmethod
    def handler(cls, function: Callable[[Self], Result]) -> Callable[[Self], Result]:
        _handlers[cls] = function
        return function

    def run(self) -> Result:
        """Does the work. Only a worker calls this."""
        return cast(Result, _handlers[type(self)](self))


@dataclass(frozen=True)
class WorkerExit(Generic[Result]):
    """A worker that died or hung before it had a result.

    phase: what it was doing.
    status: its exit status, which is negative for a signal and None after a timeout.
    log: the end of what it printed.
    running: the graph's nodes that were fused into the kernel that it was in.
    provisional: the part of the result that it had sent ahead, if any.
    """

    phase: str
    status: int | None
    log: str
    running: tuple[str, ...] = ()
    provisional: Result | None = None

    @property
    def last_line(self) -> str:
        return self.log.strip().rpartition("\n")[2]
