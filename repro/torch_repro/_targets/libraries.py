"""Finds the workspace's targets that provide the modules that a repro imports."""

from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.manifest import Manifest
from torch_repro._targets.starlark import Call, Value, read_calls
from torch_repro._targets.workspace import Workspace, build_file


def library_of(module: str, roots: list[Path], workspace: Workspace) -> str | None:
    """Returns the label of a target that lists the module's file in `srcs`, or None if there is none."""
    for root in (*roots, workspace.root):
        if (source := source_of(module, root)) and source.is_relative_to(workspace.root):
            return _library_listing(source, workspace)
    return None


def libraries_in(call: Call, package: Path, workspace: Workspace, manifest: Manifest) -> dict[str, Value]:
    """Returns the `deps` and `runner` of a call in `package` as absolute labels, for a repro in another package."""

    def absolute(label: str) -> str:
        return (
            label
            if "//" in label or label.startswith("@")
            else workspace.dependency(package, label.lstrip(":"))
        )

    attributes: dict[str, Value] = {}
    if manifest.imports and (deps := call.get("deps")) and isinstance(deps, list):
        attributes["deps"] = [absolute(label) for label in deps]
    if isinstance(runner := call.get("runner"), str):
        attributes["runner"] = absolute(runner)
    return attributes


def source_of(module: str, root: Path) -> Path | None:
    stem = root.resolve().joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem.with_name(stem.name + ".py"), stem / "__init__.py")), None)


def _library_listing(source: Path, workspace: Workspace) -> str | None:
    packages = (parent for parent in source.parents if parent.is_relative_to(workspace.root))
    path = next(filter(None, (build_file(package, workspace.build_system) for package in packages)), None)
    if not path:
        return None
    try:
        calls = read_calls(path)
    except ReproError:
        # Someone else's broken file is no reason to lose a capture.
        return None
    relative = source.relative_to(path.parent)
    for call in calls:
        name = call.get("name")
        is_library = call.function.endswith(("library", "filegroup"))
        patterns = [pattern.replace("**/", "") for pattern in call.strings("srcs")]
        if is_library and isinstance(name, str) and any(relative.match(glob) for glob in patterns if glob):
            return workspace.dependency(path.parent, name)
    return None
