"""Captures a program's failures, and then minifies and analyzes each."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._analyze.findings import Analysis
from torch_repro._analyze.head_start import HeadStart
from torch_repro._capture.options import CaptureOptions
from torch_repro._commands.analyze import AnalyzeOptions, analyze
from torch_repro._commands.capture import Captured, capture
from torch_repro._errors import ReproError, as_repro_error
from torch_repro._failures.kinds import KINDS
from torch_repro._failures.retries import attempts_for, sampled
from torch_repro._progress import Progress
from torch_repro._replay import judge, stored
from torch_repro._replay.early_pools import early_pools
from torch_repro._replay.tasks import Replay
from torch_repro._store.files import scratch
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import Repro


@dataclass(frozen=True)
class Debugged:
    """One repro with its analysis and the directory of that, or else with the reason why it has none."""

    repro: Path
    analysis: tuple[Analysis, Path] | None
    error: str = ""


def debug(
    command: Sequence[str], options: CaptureOptions, progress: Progress
) -> tuple[Captured, list[Debugged]]:
    # Nothing may run beside a program that is timed.
    with scratch() as work, contextlib.nullcontext() if options.performance else early_pools() as pools:
        head_start = HeadStart(pools, work) if pools else None
        options = replace(options, watch_nan=options.accuracy, is_replayed_next=True)
        captured = capture(command, options, progress, on_compare=head_start.start if head_start else None)
        progress.set_visible(True)
        # The user's files are usually below the directory in which they ran the program.
        analyzing = AnalyzeOptions(max_workarounds=1, sources=(Path.cwd(),), head_start=head_start)
        return captured, [_analyzed(path, analyzing, progress) for path in captured.summary.repros]


def _analyzed(path: Path, options: AnalyzeOptions, progress: Progress) -> Debugged:
    try:
        analysis = analyze(repro := Repro.open(path), options, progress)
        manifest = repro.manifest
        is_sampled = manifest.stage != "source" and not KINDS[manifest.kind].is_measured
        if not analysis and manifest.verified and manifest.attempts == 1 and is_sampled:
            progress.enter("measuring how often the failure shows")
            if (repro := _with_measured_attempts(repro)).manifest.attempts > 1:
                analysis = analyze(repro, options, progress)
    except (ReproError, OSError) as error:
        return Debugged(path, None, str(as_repro_error(error, path)))
    return Debugged(path, analysis, "" if analysis else "It passed when it was replayed for the analysis.")


def _with_measured_attempts(repro: Repro) -> Repro:
    """Records how flaky a failure is that showed in capture's replay, and then not in that of the analysis."""
    manifest = repro.manifest
    options = replace(stored.replay_options_of(manifest), locate=False)
    task = Replay(stored.serialized_case_of(repro, stored.case_of(repro)), options)
    with stored.warm_workers(repro, 1) as workers:
        outcomes = sampled(
            stored.failure_of(manifest),
            [True, False],
            lambda: judge.observe(workers, task, stored.timeouts_of(manifest)),
        )
    # If it never shows again, it is more likely to need the program's own Python or environment.
    return (
        update_manifest(repro, replace(manifest, attempts=attempts_for(outcomes)))
        if any(outcomes[2:])
        else repro
    )
