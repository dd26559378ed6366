"""Copies what an action made into the source tree."""

import shutil
from dataclasses import replace
from pathlib import Path

from torch_repro._commands import destination
from torch_repro._replay.filing import relative_roots
from torch_repro._store.files import scratch
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import MANIFEST, Repro


def update_import_roots(result: Path, parent: Repro, parent_directory: Path, place: Path) -> None:
    """Gives a result the import roots that it will need at `place`, given that its parent is in `parent_directory`."""
    if parent.manifest.import_roots and (result / MANIFEST).exists():
        repro = Repro.open(result)
        # A scrubbed result names none of the user's directories.
        if not (repro.manifest.minified and repro.manifest.minified.scrubbed):
            roots = relative_roots(replace(parent, path=parent_directory).import_roots, place)
            update_manifest(repro, replace(repro.manifest, import_roots=roots))


def install(built: Path, parent: Repro, place: Path) -> bool:
    """Copies an action's result to `place`.

    Returns False, and keeps the earlier result, if that one is complete and the new one is not.
    """
    verb = "minify" if (built / MANIFEST).exists() else "analyze"
    is_incomplete = verb == "minify" and not destination.is_complete_result(built, parent)
    if is_incomplete and destination.is_complete_result(place, parent):
        return False
    with scratch(place.resolve().parent) as staging:
        copy = staging / "result"
        # File by file, as Bazel's outputs are read-only and executable.
        for file in filter(Path.is_file, built.rglob("*")):
            target = copy / file.relative_to(built)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        update_import_roots(copy, parent, parent.path, place)
        destination.install(verb, copy, place)
    return True
