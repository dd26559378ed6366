"""Listens to the program's processes, and has their calls checked one at a time."""

import contextlib
import shutil
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch_repro._capture.checker import Checker, SavedCall
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.summary import Skip, SummaryBuilder
from torch_repro._capture.watched import WatchedProcess
from torch_repro._errors import ReproError
from torch_repro._replay.judge import CRASH_SIGNALS
from torch_repro._store.files import scratch
from torch_repro._workers.channel import Channel, short_path

_POLL_SECONDS = 0.1
# How long the program's own status is waited for, once one of its processes has died.
_STATUS_SECONDS = 5.0


class Collector:
    """`stop` is called with the program's process ids when it should be ended."""

    def __init__(
        self, options: CaptureOptions, say: Callable[[str], None], stop: Callable[[list[int]], None]
    ) -> None:
        self.options, self.builder = options, SummaryBuilder(say)
        self.checker = Checker(options, self.builder)
        self.status: Future[int | None] = Future()
        self.stopped = False
        self._stop = stop
        self._checks = ThreadPoolExecutor(1)
        self._processes: list[WatchedProcess] = []
        self._threads: list[threading.Thread] = []
        self._ending = threading.Event()

    @contextlib.contextmanager
    def listening(self) -> Iterator[Path]:
        """Gives the socket's path. At the end, all that was reported is checked."""
        made = [path for path in (self.options.out, *self.options.out.parents) if not path.exists()]
        with contextlib.ExitStack() as stack:
            stack.callback(_remove_if_empty, made)
            # Blobs go where the user expects the space to be used. The temporary directory may be memory.
            self.spool = stack.enter_context(scratch(self.options.out))
            address = stack.enter_context(scratch()) / "socket"
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            with short_path(address) as path:
                listener.bind(path)
            listener.listen()
            listener.settimeout(_POLL_SECONDS)
            stack.callback(self._checks.shutdown, cancel_futures=True)
            stack.callback(self.checker.close)
            stack.callback(self._ending.set)
            accepting = threading.Thread(target=self._accept, args=(listener,), daemon=True)
            accepting.start()
            yield address
            self._ending.set()
            accepting.join()
            for process in self._processes:
                process.hang_up()
            for thread in self._threads:
                thread.join()
            self._checks.submit(self.checker.close).result()

    def later(self, call: SavedCall, check: Callable[[], Any], *, last_use: bool = True) -> "Future[None]":
        """Checks run one at a time, in order."""

        def guarded() -> None:
            try:
                if not self.stopped:
                    check()
            except (OSError, ReproError) as error:
                self.builder.skip(
                    Skip(f"call {call.id.call} could not be checked or saved: {error}", call.id.graph)
                )
            except Exception as error:
                self.builder.skip(Skip(f"call {call.id.call} could not be checked: {error!r}", call.id.graph))
            if last_use:
                shutil.rmtree(call.directory, ignore_errors=True)
            if self.options.stop_after_first and self.builder.summary.repros:
                self.stop()

        return self._checks.submit(guarded)

    def stop(self) -> None:
        if not self.stopped and not self.status.done():
            self.stopped = True
            self._stop([process.pid for process in self._processes if process.pid and not process.ended])

    def crash_signal(self) -> str | None:
        """The signal that the program's status names, if it is a crash's."""
        with contextlib.suppress(TimeoutError):
            status = self.status.result(_STATUS_SECONDS) or 0
            if (number := -status if status < 0 else status - 128) in CRASH_SIGNALS:
                return signal.Signals(number).name
        return None

    def _accept(self, listener: socket.socket) -> None:
        while not self._ending.is_set():
            with contextlib.suppress(OSError):
                self._processes.append(WatchedProcess(self, Channel(listener.accept()[0])))
                self._threads.append(threading.Thread(target=self._processes[-1].listen, daemon=True))
                self._threads[-1].start()
            if self.options.timeout:
                for process in self._processes:
                    process.look_for_hang(self.options.timeout)


def _remove_if_empty(directories: list[Path]) -> None:
    for directory in directories:
        with contextlib.suppress(OSError):
            directory.rmdir()
