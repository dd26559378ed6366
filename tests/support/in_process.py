"""A fixture that runs workers' tasks in the test's own process, which spares each an import of torch."""

import ast
import threading

import pytest
import torch

from torch_repro._torch.worker import handlers  # noqa: F401
from torch_repro._workers.pool import Pending, Workers

# The driver submits from several threads, and a task changes torch's settings for the whole process.
_ONE_TASK_AT_A_TIME = threading.RLock()


@pytest.fixture
def replays_here(monkeypatch):
    """For cases that neither crash nor hang."""

    def submit(self, task, timeouts=None):
        pending = Pending()
        with _ONE_TASK_AT_A_TIME:
            pending.future.set_result(task.run())
        return pending

    # Tasks now run in the driver's threads, and CPython 3.11 can raise SystemError if two of them parse at once.
    parse, lock = ast.parse, threading.RLock()

    def parse_in_turn(*args, **kwargs):
        with lock:
            return parse(*args, **kwargs)

    monkeypatch.setattr(ast, "parse", parse_in_turn)
    monkeypatch.setattr(Workers, "__init__", lambda self, *args, **kwargs: setattr(self, "count", 1))
    monkeypatch.setattr(Workers, "submit", submit)
    monkeypatch.setattr(Workers, "close", lambda self: None)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
