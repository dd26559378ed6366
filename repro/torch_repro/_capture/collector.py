"""Accepts connections from the program's processes, and follows each process on a thread of its own."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from torch_repro._capture.check_queue import CheckQueue
from torch_repro._capture.checker import OnCompare
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.watched import WatchedProcess
from torch_repro._progress import Progress
from torch_repro._store.files import scratch
from torch_repro._workers.channel import Channel, short_path

_POLL_SECONDS = 0.1


class Collector:
    """The server that the program's hooks report to. It calls `stop` with the program's process ids to end it."""

    def __init__(
        self,
        options: CaptureOptions,
        progress: Progress,
        stop: Callable[[list[int]], None],
        on_compare: OnCompare | None = None,
    ) -> None:
        self.options, self._progress = options, progress
        self.checks = CheckQueue(
            options,
            progress,
            lambda: stop([process.pid for process in self._running() if process.pid]),
            on_compare,
        )
        self._lock = threading.Lock()
        self._processes: list[WatchedProcess] = []
        self._threads: list[threading.Thread] = []
        self._ending = threading.Event()

    @contextlib.contextmanager
    def listening(self) -> Iterator[Path]:
        """Listens for the length of the block, and yields the socket's path. On exit, it finishes every check."""
        new_directories = [
            path for path in (self.options.out, *self.options.out.parents) if not path.exists()
        ]
        with contextlib.ExitStack() as stack:
            stack.callback(_remove_if_empty, new_directories)
            # Blobs go where the user expects the space to be used. The temporary directory may be in RAM.
            spool = stack.enter_context(scratch(self.options.out))
            address = stack.enter_context(scratch()) / "socket"
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            with short_path(address) as path:
                listener.bind(path)
            listener.listen()
            listener.settimeout(_POLL_SECONDS)
            stack.callback(self.checks.close)
            stack.callback(self._ending.set)
            accepting = threading.Thread(target=self._accept, args=(listener, spool), daemon=True)
            accepting.start()
            yield address
            self._update_progress()
            self._ending.set()
            accepting.join()
            for process in self._processes:
                process.stop_listening()
            for thread in self._threads:
                thread.join()
            self.checks.finish()

    def _running(self) -> list[WatchedProcess]:
        return [process for process in self._processes if not process.ended]

    def _update_progress(self) -> None:
        """Shows the progress line only while the program cannot be printing: it has ended, or waits for a check."""
        with self._lock:
            running = self._running()
            is_waiting = bool(running) and all(process.is_waiting for process in running)
            self._progress.set_visible(is_waiting or self.checks.status.done())

    def _accept(self, listener: socket.socket, spool: Path) -> None:
        while not self._ending.is_set():
            with contextlib.suppress(OSError):
                self._processes.append(
                    WatchedProcess(Channel(listener.accept()[0]), self.checks, spool, self._update_progress)
                )
                self._threads.append(threading.Thread(target=self._processes[-1].listen, daemon=True))
                self._threads[-1].start()
            if self.options.timeout:
                for process in self._processes:
                    process.look_for_hang(self.options.timeout)


def _remove_if_empty(directories: list[Path]) -> None:
    for directory in directories:
        with contextlib.suppress(OSError):
            directory.rmdir()
