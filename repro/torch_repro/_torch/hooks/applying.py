"""Runs a workaround inside the program, and times the program's steps."""

import contextlib
import os
import time
from collections import Counter
from pathlib import Path

from torch_repro._capture.step_times import CODE_VARIABLE, STEPS_VARIABLE, STOP_VARIABLE, TIMED_STEPS

_never_closed = contextlib.ExitStack()


def activate() -> None:
    if path := os.environ.get(CODE_VARIABLE):
        exec(compile(Path(path).read_bytes(), path, "exec"), {"__name__": "workaround"})
    if directory := os.environ.get(STEPS_VARIABLE):
        from torch_repro._torch.compat import frames

        _never_closed.enter_context(frames.watching_calls(_StepTimer(directory).mark))


class _StepTimer:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._calls, self._done = Counter[int](), False

    def mark(self, function: int) -> None:
        if self._done:
            return
        with contextlib.suppress(OSError), open(os.path.join(self._directory, str(os.getpid())), "a") as file:
            file.write(f"{function} {time.perf_counter()}\n")
        self._calls[function] += 1
        self._done = self._calls[function] > TIMED_STEPS
        if self._done and STOP_VARIABLE in os.environ:
            # Exit with a failure, so that a launcher script does not go on to its next command.
            os._exit(1)
