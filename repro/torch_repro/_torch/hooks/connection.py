"""A program's process's line to the collector. If it breaks, the program goes on unwatched."""

import mmap
import os
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from torch_repro._capture import events
from torch_repro._capture.options import CaptureOptions
from torch_repro._workers.channel import Channel, short_path
from torch_repro._workers.launch import Launch


def connect(address: str) -> Channel:
    connection = socket.socket(socket.AF_UNIX)
    with short_path(Path(address)) as path:
        connection.connect(path)
    return Channel(connection)


class Connection:
    options: CaptureOptions
    spool: Path

    def __init__(self, address: str) -> None:
        self._address = address
        self._channel = connect(address)
        self._lock = threading.Lock()
        self._local = threading.local()
        self._channel.send(events.Hello(os.getpid(), Launch(sys.executable)))
        self.options, self.spool = self._channel.receive()

    def send(self, event: Any, *, wait: bool = False) -> None:
        try:
            with self._lock:
                self._channel.send(event)
                if wait:
                    self._channel.receive()
        except (OSError, EOFError):
            pass

    def slot(self) -> Any:
        """This thread's."""
        try:
            return self._local.slot
        except AttributeError:
            self._local.slot = self._new_slot()
            return self._local.slot

    def _new_slot(self) -> mmap.mmap | bytearray:
        try:
            with tempfile.NamedTemporaryFile(dir=os.path.dirname(self._address), delete=False) as file:
                file.write(bytes(events.SLOT.size))
                file.flush()
                self.send(events.Watching(Path(file.name)))
                return mmap.mmap(file.fileno(), events.SLOT.size)
        except OSError:
            return bytearray(events.SLOT.size)

    def close(self) -> None:
        self._channel.close()
