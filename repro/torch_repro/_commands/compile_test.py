"""Runs a program under capture as a test, which fails on any failure that is not listed as known."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._capture.explanation import Explanation, read_explanation
from torch_repro._capture.options import CaptureOptions
from torch_repro._commands.capture import Captured, capture
from torch_repro._commands.explain import explain_hook
from torch_repro._errors import Exit
from torch_repro._failures.kinds import KINDS
from torch_repro._progress import Progress
from torch_repro._replay.stored import failure_of
from torch_repro._store.files import scratch
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.manifest_yaml import read_manifest
from torch_repro._store.repro import Repro


@dataclass(frozen=True)
class Findings:
    """What a compile test found.

    `allowed` and `regressed` are the manifests of known repros that occurred, with `expect: fail` and `expect: pass`
    respectively, and `not_seen` those with `expect: fail` that did not. `explanation` is set if the test has limits,
    and `exceeded_limits` has a sentence for each one exceeded.
    """

    captured: Captured
    new: list[Repro]
    allowed: list[Path]
    regressed: list[Path]
    not_seen: list[Path]
    explanation: Explanation | None = None
    exceeded_limits: Sequence[str] = ()

    @property
    def status(self) -> int:
        if self.new or self.regressed or self.exceeded_limits:
            return Exit.FAILED
        if unchecked := replace(self.captured.summary, repros=[]).status:
            return unchecked
        return Exit.OK if self.ended_by_known_failure else self.captured.program_status

    @property
    def ended_by_known_failure(self) -> bool:
        """Whether an allowed failure explains the program's exit status. A wrong result never does."""
        kinds = {read_manifest(path).kind for path in self.allowed}
        return bool(self.captured.program_status) and not all(KINDS[kind].is_wrong_result for kind in kinds)


def compile_test(
    command: Sequence[str],
    known: Sequence[Path],
    out: Path,
    progress: Progress,
    *,
    environment: Mapping[str, str] = os.environ,
    max_graph_breaks: int | None = None,
    max_recompiles: int | None = None,
) -> Findings:
    """Captures `command`, and compares its failures with the `known` manifests. Only new repros are left in `out`."""
    manifests = {path: read_manifest(path) for path in known}
    has_limits = (max_graph_breaks, max_recompiles) != (None, None)
    with scratch() as directory:
        captured = capture(
            command,
            CaptureOptions(out=out),
            progress,
            environment,
            [explain_hook(directory)] if has_limits else (),
        )
        explanation = read_explanation(directory) if has_limits else None
    exceeded_limits = explanation.passed_limits(max_graph_breaks, max_recompiles) if explanation else []
    failures = {path: failure_of(manifest) for path, manifest in manifests.items()}
    new: list[Repro] = []
    occurred: set[Path] = set()
    for repro in map(Repro.open, captured.summary.repros):
        failure = failure_of(repro.manifest)
        # One graph may hold a known bug and a new one.
        occurred |= {path for path, listed in failures.items() if failure.unknown_part([listed]) != failure}
        if not failure.unknown_part(list(failures.values())):
            shutil.rmtree(repro.path)
        else:
            # The import roots point into this test's sandbox. `adopt` works them out again.
            new.append(update_manifest(repro, replace(repro.manifest, import_roots=())))
    expected = {path for path, manifest in manifests.items() if manifest.expect == "fail"}
    return Findings(
        captured,
        new,
        allowed=sorted(occurred & expected),
        regressed=sorted(occurred - expected),
        not_seen=sorted(expected - occurred),
        explanation=explanation,
        exceeded_limits=exceeded_limits,
    )
