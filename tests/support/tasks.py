"""Worker tasks for tests. Each does its own work, which a task of the product leaves to a handler."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from support.stand_in_cuda import fault_silently
from torch_repro._logs import log
from torch_repro._torch.compat import hooks
from torch_repro._torch.errors.signature import is_users
from torch_repro._torch.worker.tracker import tracker
from torch_repro._workers.task import Task


class ReadPid(Task[int]):
    def run(self):
        log.warning("Reading the process id.")
        return os.getpid()


class JudgeOwnFile(Task[bool]):
    """Whether the worker takes one of torch-repro's files for the user's."""

    def run(self):
        return is_users(hooks.__file__)


class RaiseOurOwnError(Task[None]):
    def run(self):
        tracker.enter("run")
        raise KeyError("a slip of ours")


class ReturnWhatCannotBeSent(Task[object]):
    def run(self):
        tracker.enter("run")
        return lambda: None


@dataclass(frozen=True)
class ReadVariableAtStart(Task[tuple[int, str | None]]):
    """Gives the worker's process id, and the value that a variable had when the process started."""

    name: str
    wanted: dict

    @property
    def variables(self):
        return self.wanted

    def run(self):
        pairs = (item.partition("=") for item in Path("/proc/self/environ").read_text().split("\0"))
        return os.getpid(), next((value for name, _, value in pairs if name == self.name), None)


class LoseTheGpu(Task[int]):
    """Returns the worker's process id as if nothing had happened, while a kernel's fault is waiting to be raised."""

    def run(self):
        fault_silently()
        return os.getpid()


class AbortBesideThread(Task[None]):
    def run(self):
        def bystander():
            time.sleep(60)

        threading.Thread(target=bystander, daemon=True).start()
        os.abort()
