"""Connects one of the program's processes to the collector. If the connection breaks, the program runs on unwatched."""

import contextlib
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

    def send(self, event: Any, *, wait: bool = False) -> None:
        with contextlib.suppress(OSError, EOFError), self._lock:
            self._channel.send(event)
            if wait:
                self._channel.receive()

    def slot(self) -> Any:
        """Returns this thread's slot, where it writes which call it is in. See `events.SLOT`."""
        if not hasattr(self._local, "slot"):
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
