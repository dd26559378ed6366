"""A fixture that runs workers' tasks in the test's own process, which spares each an import of torch."""

import pytest
import torch

from torch_repro._torch.worker import handlers  # noqa: F401
from torch_repro._workers.pool import Pending, Workers


@pytest.fixture
def replays_here(monkeypatch):
    """For cases that neither crash nor hang."""

    def submit(self, task, timeouts=None):
        pending = Pending()
        pending.future.set_result(task.run())
        return pending

    monkeypatch.setattr(Workers, "__init__", lambda self, *args, **kwargs: setattr(self, "count", 1))
    monkeypatch.setattr(Workers, "submit", submit)
    monkeypatch.setattr(Workers, "close", lambda self: None)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
