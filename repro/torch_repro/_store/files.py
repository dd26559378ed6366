"""Reads files that people edit, and writes files and directories atomically."""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.limits import Limit
from torch_repro._store.line_ends import encoded_like

SCRATCH_PREFIX = ".torch-repro-"
GITIGNORE = ".gitignore"
_SET_ASIDE = ".set-aside"
_ATTEMPTS = 100
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def read_text(path: Path, limit: Limit) -> str:
    try:
        limit.check(path.stat().st_size, path)
        if not path.is_file():
            raise ReproError(f"{path} cannot be read: it is not a plain file.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ReproError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ReproError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    if conflict := re.search(r"^<{7}( |$)", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ReproError(f"{path}:{line} has an unresolved merge conflict: resolve it first.")
    return text


def replace_text(path: Path, text: str) -> None:
    """Replaces a file's text atomically: readers see the old text or the new, never a part.

    `text` has plain newlines, as from `read_text`. The file keeps its line endings, byte-order mark and mode,
    and a symlink to it stays a symlink.
    """
    path = Path(os.path.realpath(path))
    old = path.read_bytes() if path.is_file() else None
    new = encoded_like(old or b"", text)
    if new == old:
        return
    with scratch(path.parent) as staging:
        (staging / "text").write_bytes(new)
        if old is not None:
            shutil.copymode(path, staging / "text")
        (staging / "text").replace(path)


@contextlib.contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """Yields a scratch directory in `parent` or the temporary directory, and removes it afterwards.

    It is locked while in use, so a later run can tell which ones a killed run left behind. Git ignores all of it,
    as it may hold the user's tensors.
    """
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    missing_parents = [path for path in (parent, *parent.parents) if not path.exists()]
    sweep(parent)
    try:
        with _locked_temp_directory(parent) as path:
            yield path
    except OSError as error:
        # A failed write names no file, or one that is gone by now.
        name = str(error.filename or SCRATCH_PREFIX)
        if error.errno in _CANNOT_WRITE and SCRATCH_PREFIX in name:
            raise OSError(error.errno, error.strerror, str(parent)) from None
        raise
    finally:
        for path in missing_parents:
            with contextlib.suppress(OSError):
                path.rmdir()


@contextlib.contextmanager
def _locked_temp_directory(parent: Path) -> Iterator[Path]:
    for attempts_left in reversed(range(_ATTEMPTS)):
        with contextlib.ExitStack() as stack:
            # Another run may remove the empty parent, or sweep the directory before it is locked.
            try:
                parent.mkdir(parents=True, exist_ok=True)
                path = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
                stack.enter_context(locked(path))
                path.stat()
            except FileExistsError:
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(parent)) from None
            except (FileNotFoundError, BlockingIOError):
                if attempts_left:
                    continue
                raise
            stack.callback(_remove_scratch, path)
            (path / GITIGNORE).write_text("*\n")
            yield path
            return


def sweep(parent: Path) -> None:
    for path in parent.glob(SCRATCH_PREFIX + "*"):
        with contextlib.suppress(OSError), locked(path):
            if not path.is_symlink():
                _remove_scratch(path)


def _remove_scratch(directory: Path) -> None:
    """Removes a scratch directory, first restoring anything that `publish_over` set aside and never replaced."""
    with contextlib.suppress(OSError):
        for earlier in directory.glob(f"{_SET_ASIDE}/*"):
            publish(earlier, directory.parent / earlier.name)
        # The .gitignore goes last, in case this process is killed halfway.
        for path in directory.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != GITIGNORE:
                path.unlink(missing_ok=True)
        if {path.name for path in directory.iterdir()} <= {GITIGNORE}:
            shutil.rmtree(directory, ignore_errors=True)


@contextlib.contextmanager
def locked(directory: Path, *, wait: bool = False) -> Iterator[None]:
    """Holds an exclusive lock on a directory. If another process has it, raises BlockingIOError unless `wait`."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def publish(staged: Path, destination: Path) -> bool:
    """Moves a finished directory into place atomically. Returns False if the destination is taken."""
    try:
        staged.rename(destination)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def publish_over(staged: Path, destination: Path) -> None:
    """Moves a finished directory into place, replacing any directory that is already there."""
    if publish(staged, destination):
        return
    if _exchange(staged, destination):
        shutil.rmtree(staged, ignore_errors=True)
        return
    # This file system cannot swap two directories, so for a moment the destination does not exist.
    with scratch(destination.parent) as holder:
        (holder / _SET_ASIDE).mkdir()
        destination.rename(holder / _SET_ASIDE / destination.name)
        staged.rename(destination)


def _exchange(one: Path, other: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and not rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE))
