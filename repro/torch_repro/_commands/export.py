"""Writes a minified repro that holds none of the user's data, as a repro of its own that can be shared."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._case.parser import parse_case
from torch_repro._commands.forms import minified_with_blobs
from torch_repro._commands.minify import MinifyOptions, Result, minify
from torch_repro._errors import ReproError
from torch_repro._progress import Progress
from torch_repro._reduce.graph.scrubbing import may_read_numbers, numbers_in
from torch_repro._reduce.source.scrubbing import holds_data
from torch_repro._replay import stored
from torch_repro._store.files import publish, scratch
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import MANIFEST, OTHERS, SOURCE, Repro
from torch_repro._targets.writer import labels_named_by, libraries_of, write_targets


@dataclass(frozen=True)
class Export:
    """The result of `export`. `kept` is what it still reveals of the user's program, as `disclosure` lists it."""

    result: Result
    kept: dict[str, list[str]]


def export(repro: Repro, out: Path, progress: Progress) -> Export:
    destination = Path(os.path.abspath(out))
    exists_error = ReproError(
        f"{out} exists, and export replaces nothing: remove it, or choose another --out."
    )
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise exists_error
    # Under Bazel, `repro.path` holds links to the source tree, and no build file.
    source_directory = (repro.path / MANIFEST).resolve().parent
    with scratch(destination.resolve().parent) as staging:
        result = minify(
            _starting_point(repro, progress.say), MinifyOptions(out=staging / "export", scrub=True), progress
        )
        shutil.rmtree(result.repro.path / OTHERS, ignore_errors=True)
        shared = update_manifest(result.repro, replace(result.repro.manifest, local_only=False))
        libraries = libraries_of(source_directory, destination, shared.manifest)
        write_targets(shared, name=destination.name, destination=destination, given=libraries)
        if not publish(shared.path, destination.resolve()):
            raise exists_error
    result = replace(result, repro=Repro.open(destination))
    labels = labels_named_by(destination)
    return Export(result, result.kept | ({"labels": labels} if labels else {}))


def _starting_point(repro: Repro, say: Callable[[str], None]) -> Repro:
    """Returns the repro to start the search from: the one in minified/ if that is safe, and else the original.

    minified/ saves most of the search, but a reduction may have written the value of a user's tensor into its graph.
    """
    minified = minified_with_blobs(repro, say)
    if not minified:
        return repro
    if repro.manifest.stage == "source":
        has_original = all(repro.blobs.path(digest).exists() for digest in repro.manifest.blobs)
        return repro if has_original and holds_data(stored.source_case_of(minified)) else minified
    original, reduced = (parse_case(version.source, version.path / SOURCE) for version in (repro, minified))
    is_scrubbed = (
        minified.manifest.minified and minified.manifest.minified.scrubbed and minified.manifest.format > 1
    )
    has_new_numbers = (
        numbers_in(reduced) - numbers_in(original) or reduced.symbols or reduced.stage != original.stage
    )
    if may_read_numbers(original) and has_new_numbers and not is_scrubbed:
        say(f"{minified.path} may hold a number that was read from your data, so the search starts again.")
        return repro
    return minified
