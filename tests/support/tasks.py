"""Worker tasks for tests. Each does its own work, which a task of the product leaves to a handler."""

import os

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
