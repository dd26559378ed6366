"""Captures a program under a workaround, and measures what that costs."""

import contextlib
import os
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._capture import step_times
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.program import Program
from torch_repro._capture.startup_hooks import StartupHook, with_startup_hooks
from torch_repro._commands.capture import Captured, capture
from torch_repro._errors import ReproError
from torch_repro._progress import Progress
from torch_repro._report.analysis.summary import DATA, workaround_file
from torch_repro._store import limits
from torch_repro._store.files import read_text, scratch
from torch_repro._store.manifest import Manifest
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.manifest_yaml import read_manifest
from torch_repro._store.repro import ANALYSIS, MANIFEST, Repro, find_repros

_SILENTLY = ("/bin/sh", "-c", 'exec "$@" </dev/null >/dev/null 2>&1', "sh")


@dataclass(frozen=True)
class Applied:
    """The result of a capture under a workaround.

    `failed_before` has the numbers of the calls that are known to have failed without it. A step time is None if that
    run had too few steps.
    """

    captured: Captured
    workaround: Path
    failed_before: frozenset[int]
    step_seconds: float | None
    baseline_step_seconds: float | None


def capture_applying(
    path: Path, command: Sequence[str], options: CaptureOptions, progress: Progress, *, baseline: bool
) -> Applied:
    """Captures a program with the workaround at `path`, and with `baseline` also times some steps without it.

    The baseline runs first, so that the files that the program leaves behind are from the run with the workaround.
    """
    workaround = _workaround_at(path)
    failing = _failing_manifests(workaround, options.out)
    options = replace(
        options,
        failed_before=frozenset(manifest.origin.call for manifest in failing if manifest.origin.call),
        # Without a measurement, a cost that is still there would read as no failure.
        performance=options.performance or any(manifest.cost for manifest in failing),
    )
    with scratch() as work:
        (before := work / "before").mkdir()
        (after := work / "after").mkdir()
        if baseline and shutil.which(command[0]):
            progress.say(f"timing up to {step_times.TIMED_STEPS} steps without the workaround")
            timing = StartupHook(
                "applying", {step_times.STEPS_VARIABLE: str(before), step_times.STOP_VARIABLE: "1"}
            )
            program = Program([*_SILENTLY, *command], with_startup_hooks(work, [timing], os.environ))
            if -program.wait() in (signal.SIGINT, signal.SIGTERM):
                raise KeyboardInterrupt
        progress.say("running under the workaround")
        variables = {
            step_times.STEPS_VARIABLE: str(after),
            step_times.CODE_VARIABLE: str(workaround.absolute()),
        }
        earlier = set(options.out.absolute().glob("*"))
        captured = capture(command, options, progress, startup_hooks=[StartupHook("applying", variables)])
        for repro in map(Repro.open, set(captured.summary.repros) - earlier):
            note = f"Captured and verified under the workaround {workaround.name}, which a replay does not apply."
            update_manifest(repro, replace(repro.manifest, notes=(*repro.manifest.notes, note)))
        return Applied(
            captured,
            workaround,
            options.failed_before,
            step_seconds=step_times.step_seconds(after),
            baseline_step_seconds=step_times.step_seconds(before),
        )


def _failing_manifests(workaround: Path, out: Path) -> list[Manifest]:
    """Returns the manifest of the repro whose analysis holds the workaround, or else those of the repros in `out`."""
    repro_directory = workaround.absolute().parent.parent
    manifests = []
    for path in [repro_directory] if (repro_directory / MANIFEST).exists() else find_repros(out):
        with contextlib.suppress(ReproError):
            manifests.append(read_manifest(path / MANIFEST))
    return [manifest for manifest in manifests if manifest.expect == "fail"]


def _workaround_at(path: Path) -> Path:
    """Returns the workaround file that `path` names. A directory stands for the first workaround of its analysis."""
    if path.is_dir():
        analysis = path if (path / DATA).exists() else path / ANALYSIS
        if not (analysis / DATA).exists():
            raise ReproError(f"{path} has no analysis: run `torch-repro analyze` first.")
        if not (path := analysis / workaround_file(0)).exists():
            raise ReproError(
                f"The analysis in {analysis} found no workaround that can be applied without editing your code."
            )
    try:
        compile(read_text(path, limits.SOURCE_BYTES), path, "exec")
    except (SyntaxError, ValueError) as error:
        raise ReproError(f"{path} is not valid Python: {error}.") from None
    return path
