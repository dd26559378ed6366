"""Chooses where the result of `minify` or `analyze` goes, and which files there belong to an earlier result."""

import json
import os
import re
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._report.analysis.summary import DATA, PAGE, workaround_file
from torch_repro._search.journal import JOURNAL
from torch_repro._store.files import GITIGNORE
from torch_repro._store.ignoring import is_our_gitignore
from torch_repro._store.repro import (
    ANALYSIS,
    KERNEL,
    MANIFEST,
    MINIFIED,
    OTHERS,
    REPORT,
    SOURCE,
    STANDALONE,
    STORAGES,
    Repro,
)
from torch_repro._store.results import replace_result

DEFAULT_OUT = {"minify": MINIFIED, "analyze": ANALYSIS}

_ANALYSIS_KEYS = {"kind", "divergences", "nondeterministic", "culprit", "workarounds"}


def destination_for(verb: str, repro: Repro, given: Path | None) -> Path:
    """Returns the directory for the result of the command `verb`.

    Raises unless that directory is new, is empty or holds an earlier result of the same command.
    """
    out = Path(os.path.abspath(given or repro.path / DEFAULT_OUT[verb]))
    if _is_default(verb, repro, out) and Repro.open(repro.path).stable_digest != repro.stable_digest:
        out = _for_variant(verb, repro, out)
    is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    if not (is_free or files_of(verb, out)) or repro.path.resolve().is_relative_to(out.resolve()):
        raise ReproError(
            f"{out} exists and is not another result of {verb}, so it is not replaced: choose another --out."
        )
    return out


def install(verb: str, staged: Path, out: Path) -> None:
    """Moves a staged result to `out`, in place of an earlier one.

    `out` is examined again, as the user may have put files there while the result was being made.
    """
    replace_result(staged, out, files_of(verb, out))


def files_of(verb: str, directory: Path) -> list[Path]:
    """Lists the files that the command `verb` wrote in `directory`, relative to it, if it holds such a result."""
    names = _analysis_files(directory) if verb == "analyze" else _minified_files(directory)
    return [name for name in names if (directory / name).is_file()]


def is_complete_result(directory: Path, repro: Repro) -> bool:
    """Whether `directory` holds a complete result of `minify` for this repro, as stored or as flags changed it."""
    record = Repro.open(directory).manifest.minified if (directory / MANIFEST).exists() else None
    versions = (repro, Repro.open(repro.path))
    return bool(record and record.complete and any(version.has_digest(record.parent) for version in versions))


def _is_default(verb: str, repro: Repro, out: Path) -> bool:
    # Under Bazel, `repro.path` holds links to the source tree.
    directories = (repro.path, (repro.path / MANIFEST).resolve().parent)
    return out.resolve() in [(directory / DEFAULT_OUT[verb]).resolve() for directory in directories]


def _for_variant(verb: str, variant: Repro, default: Path) -> Path:
    """Returns the directory for the result of a repro that flags have changed.

    It gets one of its own if the default directory already holds the result of another version.
    """
    own = default.with_name(f"{default.name}-{variant.stable_digest[:8]}")
    is_taken = files_of(verb, default) and not (verb == "minify" and variant.fresh_minified())
    return own if is_taken or own.exists() else default


def _minified_files(directory: Path) -> list[Path]:
    manifest = Repro.open(directory).manifest if (directory / MANIFEST).exists() else None
    if not manifest or not manifest.minified:
        return []
    names = [
        *map(Path, (SOURCE, MANIFEST, STANDALONE, REPORT, JOURNAL)),
        *([Path(KERNEL)] if manifest.minified.kernel else []),
        *_data_files(directory, [*manifest.blobs]),
    ]
    for other in sorted(directory.glob(f"{OTHERS}/*")):
        try:
            names += [other.relative_to(directory) / name for name in _minified_files(other)]
        except ReproError:
            # What cannot be read is not known to be ours, and so it stays.
            continue
    return names


def _analysis_files(directory: Path) -> list[Path]:
    try:
        data = json.loads((directory / DATA).read_bytes())
        if not set(data) >= _ANALYSIS_KEYS:
            return []
        workarounds = map(workaround_file, range(len(data["workarounds"])))
    except (OSError, ValueError, TypeError, RecursionError):
        return []
    script = (
        (directory / STANDALONE).read_text(errors="replace") if (directory / STANDALONE).is_file() else ""
    )
    blobs = re.findall(r"\b[0-9a-f]{64}\b", script)
    return [*map(Path, (DATA, PAGE, REPORT, STANDALONE, *workarounds)), *_data_files(directory, blobs)]


def _data_files(directory: Path, digests: list[str]) -> list[Path]:
    names = [Path(STORAGES, digest) for digest in digests]
    other_blobs = {path.name for path in directory.glob(f"{STORAGES}/*")}.difference(digests)
    # Blobs that are not ours stay behind, and git must go on ignoring them.
    return [*names, Path(GITIGNORE)] if is_our_gitignore(directory / GITIGNORE) and not other_blobs else names
