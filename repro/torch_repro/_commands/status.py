"""Lists the repros below a directory, and records what another toolchain does with each."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._commands.forms import FormVerdicts
from torch_repro._errors import ReproError, as_repro_error
from torch_repro._failures.verdict import Verdict
from torch_repro._replay import stored
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import MANIFEST, MINIFIED, Repro, find_repros
from torch_repro._targets.writer import rewrite_targets

_CHANGES = {
    ("fail", "reproduced"): "kept",
    ("fail", "passed"): "fixed",
    ("fail", "different"): "changed",
    ("pass", "reproduced"): "back",
    ("pass", "passed"): "still fixed",
    ("pass", "different"): "changed",
}


@dataclass(frozen=True)
class Entry:
    repro: Repro
    ops: int
    bytes: int
    minified: str


def list_repros(directory: Path) -> tuple[list[Entry], dict[Path, str]]:
    """Returns the repros below `directory`, and the error of each one that cannot be read. None of them is run."""
    if not directory.is_dir():
        raise ReproError(f"{directory} is not a directory.")
    entries, broken = [], {}
    for path in find_repros(directory):
        try:
            repro = Repro.open(path)
            case = stored.unchecked_case_of(repro)
            entries.append(Entry(repro, case.op_count, case.tensor_bytes, _minified_state(repro)))
        except (ReproError, OSError) as error:
            broken[path] = str(as_repro_error(error, path))
    return entries, broken


def _minified_state(repro: Repro) -> str:
    if repro.manifest.minified:
        return "itself"
    if result := repro.fresh_minified():
        return "fresh" if result.manifest.minified and result.manifest.minified.complete else "partial"
    return "stale" if (repro.path / MINIFIED / MANIFEST).exists() else "no"


def change_of(repro: Repro, verdict: Verdict) -> str:
    return _CHANGES.get((repro.manifest.expect, verdict.value), "unjudged")


def move_to_toolchain(repro: Repro, verdicts: FormVerdicts) -> bool:
    """Records the toolchain that gave `verdicts` in the repro, and what to expect on it.

    Returns False, and changes nothing, if they do not say what to expect or on which toolchain.
    """
    verdict, minified = verdicts.deciding, repro.fresh_minified()
    toolchain, failure = verdict.observation.toolchain, verdict.failure
    if change_of(repro, verdict) == "unjudged" or not toolchain:
        return False
    manifest = replace(repro.manifest, toolchain=toolchain, expect="fail" if failure else "pass")
    if failure and verdict.value == "different":
        if not verdicts.original:
            raise ReproError(
                f"The minified form of {repro.path} now fails in another way. Only the original can show what to "
                "record: update it in a checkout that has its blobs."
            )
        manifest = replace(
            manifest,
            kind=failure.kind,
            signature=failure.signature,
            summary=failure.summary,
            suspects=failure.suspects,
        )
    # A build file that cannot be read stops the move before the manifest has changed.
    rewrite_targets(replace(repro, manifest=manifest))
    try:
        moved = update_manifest(repro, manifest)
    except (ReproError, OSError):
        rewrite_targets(repro)
        raise
    if minified and verdicts.minified and verdicts.minified.value == verdict.value != "different":
        _keep_fresh(minified, moved)
    return True


def _keep_fresh(minified: Repro, parent: Repro) -> None:
    """A fixed bug cannot be minified again, and CI may have no other form to guard against its return."""
    assert minified.manifest.minified
    record = replace(minified.manifest.minified, parent=parent.stable_digest)
    update_manifest(
        minified, replace(minified.manifest, toolchain=parent.manifest.toolchain, minified=record)
    )
