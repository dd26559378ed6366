"""Stores raw bytes, such as tensor data, in files that are named by their SHA-256 digest."""

import contextlib
import hashlib
import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError

# Remote executors refuse large blobs.
PIECE_BYTES = 256 << 20

_LFS_POINTER = b"version https://git-lfs"


def check_digest(digest: object, where: object = "") -> None:
    if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-f]{64}", digest):
        prefix = f"{where}: " if where else ""
        raise ReproError(f"{prefix}{digest!r:.80} is not a SHA-256 digest, so it names no blob.")


@dataclass(frozen=True)
class Blobs:
    """A blob store that reads from one or more directories, and writes new blobs into the first.

    Stores with the same `shared` directory hold one file for equal blobs, where the file system has hard links.
    """

    directories: tuple[Path, ...]
    shared: Path | None = None

    def put(self, data: bytes | memoryview) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if self.shared:
            _link(self.shared / digest, self.directories[0] / digest)
        if not self.path(digest).exists():
            self.directories[0].mkdir(parents=True, exist_ok=True)
            partial = self.directories[0] / f".{uuid.uuid4().hex}"
            try:
                partial.write_bytes(data)
                partial.replace(self.directories[0] / digest)
            finally:
                partial.unlink(missing_ok=True)
            if self.shared:
                _link(self.directories[0] / digest, self.shared / digest)
        return digest

    def path(self, digest: str) -> Path:
        check_digest(digest, self.directories[-1])
        paths = [directory / digest for directory in self.directories]
        return next((path for path in paths if path.exists()), paths[-1])

    def size(self, digest: str) -> int:
        path = self.path(digest)
        if not path.is_file():
            raise ReproError(
                f"The blob {path} is missing: a captured repro's storages/ is not committed, "
                "so copy it from where the repro was captured. `run`, `minify` and `analyze` can also make data up, "
                "with --random-data."
            )
        return path.stat().st_size

    def check(self, digest: str, expected_size: int | None = None) -> None:
        size, path = self.size(digest), self.path(digest)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                return
            file.seek(0)
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ReproError(f"The blob {path} is still a Git LFS pointer: run `git lfs pull`.")
        if expected_size is not None and size < expected_size:
            raise ReproError(
                f"The blob {path} is cut short: it has {size} of {expected_size} bytes, so restore it from a good copy."
            )
        raise ReproError(
            f"The blob {path} was altered: its bytes no longer have that digest, so restore it from a good copy."
        )

    def copy(self, digest: str, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        # An existing file may be a link into a shared store, which must not be written through.
        (directory / digest).unlink(missing_ok=True)
        shutil.copyfile(self.path(digest), directory / digest)


def _link(existing: Path, new: Path) -> None:
    with contextlib.suppress(OSError):
        new.parent.mkdir(parents=True, exist_ok=True)
        new.hardlink_to(existing)
