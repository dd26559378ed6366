"""Every repro below a directory, and what another toolchain makes of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._bazel.build import Built, Failed, build
from torch_repro._bazel.client import Client
from torch_repro._bazel.packages import label_of
from torch_repro._case.parser import parse_case
from torch_repro._commands.run import run
from torch_repro._errors import ReproError, system_error
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._store import schema
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import MANIFEST, MINIFIED, SOURCE, Repro, find_repros
from torch_repro._targets.writer import rewrite_targets

# The toolchain that is this Python's own torch.
INSTALLED = "installed"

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


def survey(directory: Path) -> tuple[list[Entry], dict[Path, str]]:
    """The repros, and why the rest cannot be read. None of them is run."""
    if not directory.is_dir():
        raise ReproError(f"{directory} is not a directory.")
    entries, broken = [], {}
    for path in find_repros(directory):
        try:
            repro = Repro.open(path)
            case = parse_case(repro.source, path / SOURCE)
            entries.append(Entry(repro, case.op_count, case.tensor_bytes, _minified(repro)))
        except ReproError as error:
            broken[path] = str(error)
        except OSError as error:
            broken[path] = str(system_error(error, path))
    return entries, broken


def _minified(repro: Repro) -> str:
    if repro.manifest.minified:
        return "itself"
    if result := repro.fresh_minified():
        return "fresh" if result.manifest.minified and result.manifest.minified.complete else "partial"
    return "stale" if (repro.path / MINIFIED / MANIFEST).exists() else "no"


def judge_all(
    repros: Sequence[Repro], toolchain: str, bazel_flags: Sequence[str], progress: Callable[[str], None]
) -> list[Verdict]:
    if toolchain == INSTALLED:
        return [_judge_here(repro, progress) for repro in repros]
    if not repros:
        return []
    client = Client.around(repros[0].path, bazel_flags)
    targets = [_verdict_target(repro, client) for repro in repros]
    labels = [target for target in targets if isinstance(target, str)]
    results = build(client, labels, f"--{client.workspace.rules}:toolchain={toolchain}") if labels else {}
    return [_read_verdict(results[target]) if isinstance(target, str) else target for target in targets]


def _verdict_target(repro: Repro, client: Client) -> str | Verdict:
    """The label of the action that judges it, or else the verdict that says why there is none."""
    try:
        label = label_of(repro.path, client.workspace)
    except ReproError as error:
        return _unjudged(str(error))
    if not label:
        return _unjudged(f"It has no target in the workspace {client.workspace.root}.")
    return "{}:_{}.verdict".format(*label.split(":"))


def _judge_here(repro: Repro, progress: Callable[[str], None]) -> Verdict:
    progress(f"Running {repro.path}.")
    try:
        return run(repro)
    except ReproError as error:
        return _unjudged(str(error))
    except OSError as error:
        return _unjudged(str(system_error(error, repro.path)))


def _read_verdict(result: Built | Failed) -> Verdict:
    return (
        schema.from_plain(Verdict, result.summary) if isinstance(result, Built) else _unjudged(result.message)
    )


def _unjudged(reason: str) -> Verdict:
    return Verdict("unjudged", Observation("broken", detail=reason), reason)


def change_of(repro: Repro, verdict: Verdict) -> str:
    return _CHANGES.get((repro.manifest.expect, verdict.value), "unjudged")


def move(repro: Repro, verdict: Verdict) -> bool:
    """Records the toolchain that gave `verdict`, and what to expect there. False if it tells nothing."""
    toolchain, failure = verdict.observation.toolchain, verdict.failure
    if change_of(repro, verdict) == "unjudged" or not toolchain:
        return False
    manifest = replace(repro.manifest, toolchain=toolchain, expect="fail" if failure else "pass")
    if failure and verdict.value == "different":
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
        update_manifest(repro, manifest)
    except (ReproError, OSError):
        rewrite_targets(repro)
        raise
    return True
