"""A fixture that runs a whole `minify` in the test's own process, and lets the test answer for a worker."""

import threading

import pytest

from torch_repro._errors import Exit
from torch_repro._workers.pool import Pending, Workers


@pytest.fixture
def answer(monkeypatch, replays_here):
    """Takes a function from a job to its result, or to None for a job that is to be run."""
    # The driver submits from two threads, and a process can replay only one case at a time.
    run, one_at_a_time = Workers.submit, threading.Lock()

    def install(result_of):
        def submit(self, job):
            with one_at_a_time:
                # A script would change this process, so it is taken to pass and is marked as unverified.
                result = Exit.OK if job.function.endswith("run_script") else result_of(job)
                if result is None:
                    return run(self, job)
            pending = Pending()
            pending.future.set_result(result)
            return pending

        monkeypatch.setattr(Workers, "submit", submit)

    install(lambda job: None)
    return install
