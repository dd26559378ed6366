"""Keeps tensors out of git. They are the user's weights and data, and must not travel by accident."""

from pathlib import Path

from torch_repro._store.files import GITIGNORE, replace_text

IGNORED_BLOBS = "/storages/"


def ignore_blobs(directory: Path) -> None:
    """Adds storages/ to the directory's .gitignore, keeping the user's lines. Call this before writing any blob."""
    path = directory / GITIGNORE
    if not path.exists():
        path.write_text(f"{IGNORED_BLOBS}\n")
        return
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if IGNORED_BLOBS not in text.split("\n"):
        gap = "\n" if text and not text.endswith("\n") else ""
        replace_text(path, f"{text}{gap}{IGNORED_BLOBS}\n")


def is_our_gitignore(path: Path) -> bool:
    return path.is_file() and path.read_bytes().split() == [IGNORED_BLOBS.encode()]
