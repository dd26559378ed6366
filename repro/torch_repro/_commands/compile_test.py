"""A program under capture as a test, which allows the failures that it knows."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._capture.explanation import Explanation
from torch_repro._capture.options import CaptureOptions
from torch_repro._commands.capture import Captured, capture
from torch_repro._commands.explain import explaining
from torch_repro._errors import Exit
from torch_repro._failures.kinds import KINDS
from torch_repro._progress import Progress
from torch_repro._replay.stored import failure_of
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.manifest_yaml import read_manifest
from torch_repro._store.repro import Repro


@dataclass(frozen=True)
class Findings:
    """`allowed` and `returned` are known repros that occurred, with `expect: fail` and `expect: pass`.

    `explanation` is there when the test has limits, and `passed_limits` has a sentence for each that was exceeded.
    """

    captured: Captured
    new: list[Repro]
    allowed: list[Path]
    returned: list[Path]
    explanation: Explanation | None = None
    passed_limits: Sequence[str] = ()

    @property
    def status(self) -> int:
        if self.new or self.returned or self.passed_limits:
            return Exit.FAILED
        if unchecked := replace(self.captured.summary, repros=[]).status:
            return unchecked
        return Exit.OK if self.ended_by_known_failure else self.captured.program_status

    @property
    def ended_by_known_failure(self) -> bool:
        """A wrong result ends no program, so it excuses no exit status."""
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
    """Leaves only the new repros in `out`."""
    manifests = {path: read_manifest(path) for path in known}
    has_limits = (max_graph_breaks, max_recompiles) != (None, None)
    with explaining() as watch:
        captured = capture(
            command, CaptureOptions(out=out), progress, environment, watch.startup_hooks if has_limits else ()
        )
        explanation = watch.explanation() if has_limits else None
    passed_limits = explanation.passed_limits(max_graph_breaks, max_recompiles) if explanation else []
    failures = {path: failure_of(manifest) for path, manifest in manifests.items()}
    new: list[Repro] = []
    occurred: set[Path] = set()
    for repro in map(Repro.open, captured.summary.repros):
        failure = failure_of(repro.manifest)
        # One graph may hold a known bug and a new one.
        occurred |= {path for path, listed in failures.items() if failure.beyond([listed]) != failure}
        if not failure.beyond(list(failures.values())):
            shutil.rmtree(repro.path)
        else:
            # They lead from this test's outputs to its sandbox. Adopting finds them anew.
            new.append(update_manifest(repro, replace(repro.manifest, import_roots=())))
    allowed = sorted(path for path in occurred if manifests[path].expect == "fail")
    return Findings(captured, new, allowed, sorted(occurred.difference(allowed)), explanation, passed_limits)
