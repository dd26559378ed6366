"""A fixture that runs a whole `minify` in the test's own process, and lets the test answer for a worker."""

import threading

import pytest

from torch_repro._errors import Exit
from torch_repro._report.tasks import RunScript
from torch_repro._workers.pool import Pending, Workers


@pytest.fixture
def answer(monkeypatch, replays_here):
    """Takes a function from a task to its result, or to None for a task that is to be run."""
    # The driver submits from two threads, and a process can replay only one case at a time.
    run, one_at_a_time = Workers.submit, threading.Lock()

    def install(result_of):
        def submit(self, task, timeouts=None):
            with one_at_a_time:
                # A script would change this process, so it is taken to pass and is marked as unverified.
                install.timeouts[type(task)] = timeouts
                result = Exit.OK if isinstance(task, RunScript) else result_of(task)
                if result is None:
                    return run(self, task)
            pending = Pending()
            if isinstance(result, Exception):
                pending.future.set_exception(result)
            else:
                pending.future.set_result(result)
            return pending

        monkeypatch.setattr(Workers, "submit", submit)

    # The last time limits that each type of task was submitted with.
    install.timeouts = {}
    install(lambda task: None)
    return install
