"""Finds the Bazel workspace or Buck2 project that contains a path, and spells its labels."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

BAZEL, BUCK2 = "bazel", "buck2"
BUILD_FILES = {BAZEL: ("BUILD.bazel", "BUILD"), BUCK2: ("BUCK",)}
BLOB_INDEX = "repro_blobs.txt"

_MARKERS = {BUCK2: (".buckconfig",), BAZEL: ("MODULE.bazel", "REPO.bazel", "WORKSPACE.bazel", "WORKSPACE")}


@dataclass(frozen=True)
class Workspace:
    root: Path
    build_system: str

    @classmethod
    def around(cls, path: Path, build_system: str | None = None) -> "Workspace | None":
        path = Path(os.path.realpath(path))
        for directory in (path, *path.parents):
            for system, markers in _MARKERS.items():
                if build_system in (None, system) and any((directory / name).is_file() for name in markers):
                    return cls(directory, system)
        return None

    def label(self, package: Path, name: str) -> str:
        return f"//{'/'.join(Path(os.path.realpath(package)).relative_to(self.root).parts)}:{name}"

    def dependency(self, package: Path, name: str) -> str:
        """Returns a target's label as a build file would list it in `deps`."""
        label = self.label(package, name)
        return short_label(label) if self.build_system == BAZEL else label

    @property
    def command(self) -> str:
        """Returns the command that starts the build system, as typed in the current directory."""
        launcher = self.root / "tools" / "bazel"
        if self.build_system == BAZEL and os.access(launcher, os.X_OK):
            return os.path.join(os.path.relpath(launcher.parent), launcher.name)
        return self.build_system

    @property
    def rules(self) -> str:
        """Returns the label of the package that holds torch-repro's commands, as this workspace spells it."""
        module = self.root / "MODULE.bazel"
        text = module.read_text(errors="replace") if module.is_file() else ""
        return "//repro" if re.search(r'module\(\s*name = "rules_repro"', text) else "@rules_repro//repro"

    def pushed_blobs(self) -> set[str]:
        """Returns the digests of the blobs that Bazel fetches from the workspace's blob store."""
        index = self.root / BLOB_INDEX
        return set(index.read_text().split()) if index.is_file() else set()


def short_label(label: str) -> str:
    """Shortens //a:a to //a, which buildifier insists on and Buck2 does not allow."""
    package, _, name = label.partition(":")
    return package if package.endswith(f"/{name}") else label


def build_file(directory: Path, build_system: str) -> Path | None:
    paths = (directory / name for name in BUILD_FILES[build_system])
    return next((path for path in paths if path.is_file()), None)
