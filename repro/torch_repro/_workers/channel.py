"""Messages between our own processes, over a private socket."""

import contextlib
import os
import pickle
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LENGTH = struct.Struct("!Q")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: Any) -> None:
        data = pickle.dumps(message, protocol=5)
        self.socket.sendall(_LENGTH.pack(len(data)) + data, socket.MSG_NOSIGNAL)

    def receive(self, timeout: float | None = None) -> Any:
        """Waits for a message. Raises EOFError if the other side is gone, and TimeoutError if it stays silent."""
        self.socket.settimeout(timeout)
        try:
            (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
            return pickle.loads(self._read(length))
        except ConnectionError:
            raise EOFError from None
        finally:
            self.socket.settimeout(None)

    def _read(self, length: int) -> bytearray:
        data = bytearray()
        while len(data) < length:
            if not (piece := self.socket.recv(min(length - len(data), 1 << 20))):
                raise EOFError
            data += piece
        return data

    def close(self) -> None:
        self.socket.close()


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Yields a short alias of a socket's path. The limit is about 100 bytes, which a test's directory soon exceeds."""
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        through = f"/proc/self/fd/{directory}"
        yield os.path.join(through, path.name) if os.path.exists(through) else str(path)
    finally:
        os.close(directory)
