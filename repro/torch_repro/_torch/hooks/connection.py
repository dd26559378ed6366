"""Connects one of the program's processes to the collector. If the connection breaks, the program runs on unwatched."""

import contextlib
import mmap
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_repro._capture import events
from torch_repro._capture.options import CaptureOptions
from torch_repro._workers.channel import Channel, short_path
from torch_repro._workers.launch import Launch


class Connection:
    options: CaptureOptions
    spool: Path

    def __init__(self, address: str) -> None:
        self._address = address
        client = socket.socket(socket.AF_UNIX)
        with short_path(Path(address)) as path:
            client.connect(path)
        self._channel = Channel(client)
        self._lock = threading.Lock()
        self._local = threading.local()
        self._channel.send(events.Hello(os.getpid(), Launch(sys.executable)))
        self.options, self.spool = self._channel.receive()
        self._counters = memoryview(self._shared_memory(8 * events.COUNTERS, events.Counting)).cast("q")

    def send(self, event: Any, *, wait: bool = False) -> Any:
        """Sends an event. With `wait`, returns the collector's answer, or None if the connection is broken."""
        with contextlib.suppress(OSError, EOFError), self._lock:
            self._channel.send(event)
            return self._channel.receive() if wait else None

    def count_call(self, graph: int) -> None:
        self._counters[graph if graph < events.COUNTERS else 0] += 1

    def slot(self) -> Any:
        """Returns this thread's slot, where it writes which call it is in. See `events.SLOT`."""
        if not hasattr(self._local, "slot"):
            self._local.slot = self._shared_memory(events.SLOT.size, events.Watching)
        return self._local.slot

    def _shared_memory(self, size: int, announcement: Callable[[Path], object]) -> mmap.mmap | bytearray:
        try:
            with tempfile.NamedTemporaryFile(dir=os.path.dirname(self._address), delete=False) as file:
                file.write(bytes(size))
                file.flush()
                self.send(announcement(Path(file.name)))
                return mmap.mmap(file.fileno(), size)
        except OSError:
            return bytearray(size)

    def close(self) -> None:
        self._channel.close()
