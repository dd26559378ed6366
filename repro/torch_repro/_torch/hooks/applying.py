"""Runs a workaround inside the program, and times the program's steps."""

import contextlib
import os
import time
from collections import Counter
from pathlib import Path

from torch_repro._capture.step_times import CODE_VARIABLE, STEPS_VARIABLE, STOP_VARIABLE, TIMED_STEPS

_forever = contextlib.ExitStack()


def activate() -> None:
    if path := os.environ.get(CODE_VARIABLE):
        exec(compile(Path(path).read_bytes(), path, "exec"), {"__name__": "workaround"})
    if directory := os.environ.get(STEPS_VARIABLE):
        from torch_repro._torch.compat import frames

        _forever.enter_context(frames.watching_calls(_Clock(directory).mark))


class _Clock:
    def __init__(self, directory: str) -> None:
        self._directory, self._calls, self._done = directory, Counter[int](), False

    def mark(self, function: int) -> None:
        if self._done:
            return
        with contextlib.suppress(OSError), open(os.path.join(self._directory, str(os.getpid())), "a") as file:
            file.write(f"{function} {time.perf_counter()}\n")
        self._calls[function] += 1
        self._done = self._calls[function] > TIMED_STEPS
        if self._done and STOP_VARIABLE in os.environ:
            # Not as a success, lest a launcher go on to what follows the job.
            os._exit(1)
