"""Runs the user's command as a child that does not outlive us."""

import contextlib
import functools
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence

from torch_repro._errors import ReproError
from torch_repro._workers.launch import die_with_parent

_GRACE_SECONDS = 5.0


class Program:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        before_exec = functools.partial(die_with_parent, os.getpid(), signal.SIGTERM)
        try:
            self._child = subprocess.Popen(command, env=environment, preexec_fn=before_exec)
        except OSError as error:
            raise ReproError(f"{command[0]} cannot be run: {error.strerror}.") from None

    def wait(self) -> int:
        """Waits for the program, and returns its exit status, which is negative for a signal.

        SIGINT and SIGTERM are forwarded to the program, so that it ends and we can still finish the checks.
        """
        if threading.current_thread() is not threading.main_thread():
            return self._child.wait()

        def forward(number: int, frame: object) -> None:
            # A terminal sends Ctrl-C to the program too, and it should not get two.
            delay = 1.0 if number == signal.SIGINT else 0.0
            _after(delay, functools.partial(self._child.send_signal, number))

        earlier = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            return self._child.wait()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def end(self, descendants: Sequence[int] = ()) -> None:
        self._child.terminate()
        for pid in set(descendants) - {self._child.pid}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _after(_GRACE_SECONDS, self._child.kill)


def shell_status(status: int) -> int:
    return 128 - status if status < 0 else status


def _after(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
