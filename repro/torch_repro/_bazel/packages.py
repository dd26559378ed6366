"""Resolves the paths, labels and patterns that a user gives to repro directories, and those to targets."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.repro import find_repros
from torch_repro._targets.workspace import BAZEL, Workspace
from torch_repro._targets.writer import target_label


def label_of(directory: Path, workspace: Workspace) -> str | None:
    """Returns the label of the repro in `directory`, or None if this workspace's Bazel does not see it."""
    ignore = workspace.root / ".bazelignore"
    ignored = [line.strip() for line in ignore.read_text().splitlines()] if ignore.is_file() else []
    if Workspace.around(directory, BAZEL) != workspace or any(
        line and directory.resolve().is_relative_to(workspace.root / line) for line in ignored
    ):
        return None
    return target_label(directory, workspace)


def repros_below(directory: Path, workspace: Workspace) -> Iterator[Path]:
    """Yields the repros below `directory` that have a target.

    A repro whose build file cannot be read is included, so that the caller can report it and go on.
    """
    for path in find_repros(directory):
        try:
            has_target = bool(label_of(path, workspace))
        except ReproError:
            has_target = True
        if has_target:
            yield path


def package_of(label: str, workspace: Workspace) -> Path:
    package = label.partition(":")[0].lstrip("@")
    if package.startswith("//"):
        return workspace.root / package.removeprefix("//")
    if label.startswith("@"):
        raise ReproError(f"{label} is in another repository, whose files cannot be written.")
    return Path(package)


def directories(words: Sequence[str], workspace: Workspace) -> list[Path]:
    """Returns the repro directories that `words` name. Each is a path, a label or a pattern that ends in `...`."""
    found: list[Path] = []
    for word in words:
        path = Path(word) if Path(word).exists() else package_of(word, workspace)
        found += repros_below(path.parent, workspace) if path.name == "..." else [path]
    return list({path.resolve(): path for path in found}.values())
