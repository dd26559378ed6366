"""Keeps the user's code, when it is replayed, from having effects outside a scratch directory.

This guards against accidents, such as a log file that is written twice. It is no defence against hostile code.
"""

import contextlib
import ctypes
import os
import struct
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_repro._store import files

# Python's audit events, each with what it does in words.
_REFUSED = {
    **dict.fromkeys(("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"), "uses the network"),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), "uses the network"),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"), "starts a process"
    ),
    **dict.fromkeys(("os.kill", "os.killpg"), "signals a process"),
    "syslog.syslog": "writes to the system's log",
}
# The events that change files, each with how many of its first arguments are paths.
_CHANGES = {
    **dict.fromkeys(
        ("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.utime"), 1
    ),
    **dict.fromkeys(("shutil.rmtree", "sqlite3.connect"), 1),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), 2),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Landlock's system calls, and its rights to write, create and remove files. The second version added moving them,
# and the third truncating.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}
_PR_SET_NO_NEW_PRIVS = 38


class OutsideEffect(BaseException):
    """It is not an Exception, so that the user's own handlers let it through. Its message says what the code does."""


@contextlib.contextmanager
def sandbox(writable: Path | None = None) -> Iterator[None]:
    """Runs a block in a new scratch directory. The process can then write only there and in `writable`, for good."""
    # A trial that is no longer needed is killed. The next one then removes its directory.
    with files.scratch() as directory:
        scratch, is_active = os.path.realpath(directory), [True]
        allowed = [scratch, *([os.path.realpath(writable)] if writable else [])]
        os.chdir(scratch)
        tempfile.tempdir, sys.dont_write_bytecode = scratch, True
        os.environ.update(TMPDIR=scratch, TORCHINDUCTOR_CACHE_DIR=scratch, TRITON_CACHE_DIR=scratch)
        sys.addaudithook(lambda event, arguments: _audit(event, arguments, allowed) if is_active else None)
        _allow_writing_only_in([*allowed, "/dev"], removable=os.path.dirname(scratch))
        try:
            yield
        finally:
            is_active.clear()


def _audit(event: str, arguments: tuple[Any, ...], allowed: list[str]) -> None:
    effect = _REFUSED.get(event)
    count = int(arguments[2] & _WRITING != 0) if event == "open" else _CHANGES.get(event, 0)
    for path in (item for item in arguments[:count] if isinstance(item, str | bytes | os.PathLike)):
        real = os.path.realpath(os.fsdecode(path))
        is_harmless = real == os.devnull or (event == "os.mkdir" and os.path.isdir(real))
        if not is_harmless and not any(Path(real).is_relative_to(directory) for directory in allowed):
            effect = f"writes to {os.path.basename(real)}"
    # A library may look around the machine when it is first imported.
    if effect and not any("importlib" in frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)):
        raise OutsideEffect(effect)


def _allow_writing_only_in(directories: list[str], removable: str) -> None:
    """Has Linux refuse other writes, as C code such as `torch.save` raises no audit event. An old kernel cannot.

    Empty directories below `removable` may be removed too, as the scratch directory will be.
    """
    libc = ctypes.CDLL(None)
    if (version := libc.syscall(_CREATE_RULESET, None, 0, 1)) < 1:
        return
    rights, remove_directory = _WRITE_RIGHTS[min(version, 3)], 1 << 4
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for directory, allowed in [*((item, rights) for item in directories), (removable, remove_directory)]:
        descriptor = os.open(directory, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
