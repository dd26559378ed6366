"""Replaces the files that we wrote into a directory, and keeps everyone else's."""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.files import GITIGNORE, publish_over
from torch_repro._store.ignoring import ignore_blobs, is_our_gitignore


def replace_result(staged: Path, destination: Path, ours: Collection[Path]) -> None:
    """Replaces `destination` with `staged`, and keeps every file in it that is not listed in `ours`.

    `ours` has the files of the earlier result, relative to it. The other files are linked into `staged` before the
    two directories are swapped, so a kill at any moment loses none.
    """
    destination = destination.resolve()
    if destination.exists():
        for name in sorted(_user_files(destination, Path(), set(ours))):
            _carry_over(destination / name, staged / name)
        shutil.copymode(destination, staged)
    publish_over(staged, destination)


def _user_files(root: Path, folder: Path, ours: set[Path]) -> Iterator[Path]:
    """Yields the files and empty directories under `folder` that we did not write, relative to `root`."""
    for path in (root / folder).iterdir():
        name = folder / path.name
        if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
            yield from _user_files(root, name, ours)
        elif name not in ours or path.is_symlink() or not path.is_file():
            yield name


def _carry_over(path: Path, target: Path) -> None:
    if path.is_dir() and not path.is_symlink() and not target.is_file():
        target.mkdir(parents=True, exist_ok=True)
        return
    if path.name == GITIGNORE and is_our_gitignore(target) and not path.is_symlink():
        shutil.copy2(path, target)
        ignore_blobs(target.parent)
        return
    if path.is_file() and target.is_file() and filecmp.cmp(path, target, shallow=False):
        target.unlink()
    if os.path.lexists(target) or any(parent.is_file() for parent in target.parents):
        raise ReproError(f"{path} is yours, and the new result needs its name: move it, and run this again.")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(path, target, follow_symlinks=False)
    except OSError:
        # Not every file system has hard links.
        shutil.copy2(path, target, follow_symlinks=False)
