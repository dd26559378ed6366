"""Reads from BUILD files whether one package may depend on a target, as far as their text tells."""

from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._targets.starlark import read_calls
from torch_repro._targets.workspace import BAZEL, Workspace, build_file


def file_that_hides(label: str, package: Path, workspace: Workspace) -> Path | None:
    """Returns the BUILD file of a target that `package` cannot see.

    It returns None if the target is visible, and also if that takes Bazel to tell, as with a package group.
    """
    directory, _, name = label.removeprefix("//").partition(":")
    path = build_file(workspace.root / directory, BAZEL) if label.startswith("//") else None
    try:
        calls = read_calls(path) if path else []
    except ReproError:
        return None
    target = next((call for call in calls if call.get("name") == (name or Path(directory).name)), None)
    if not target or target.has_unpacked_attributes:
        return None
    defaults = [call.get("default_visibility") for call in calls if call.has("default_visibility")]
    allowed = target.get("visibility") if target.has("visibility") else next(iter(defaults), [])
    if not isinstance(allowed, list):
        return None
    user = package.resolve().relative_to(workspace.root)
    return None if any(_may_allow(entry, Path(directory), user) for entry in allowed) else path


def _may_allow(entry: str, owner: Path, user: Path) -> bool:
    if entry == "//visibility:private":
        return False
    directory, _, name = entry.partition(":")
    base = Path(directory.removeprefix("//")) if directory else owner
    return {"__pkg__": user == base, "__subpackages__": user.is_relative_to(base)}.get(name, True)
