"""Captures a program's failures, and then minifies and analyzes each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._analyze.findings import Analysis
from torch_repro._capture.options import CaptureOptions
from torch_repro._commands.analyze import AnalyzeOptions, analyze
from torch_repro._commands.capture import Captured, capture
from torch_repro._errors import ReproError, as_repro_error
from torch_repro._progress import Progress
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
    captured = capture(command, replace(options, watch_nan=options.accuracy), progress)
    progress.set_visible(True)
    return captured, [_analyzed(path, progress) for path in captured.summary.repros]


def _analyzed(path: Path, progress: Progress) -> Debugged:
    # The user's files are usually below the directory in which they ran the program.
    options = AnalyzeOptions(max_workarounds=1, sources=(Path.cwd(),))
    try:
        analysis = analyze(Repro.open(path), options, progress)
    except (ReproError, OSError) as error:
        return Debugged(path, None, str(as_repro_error(error, path)))
    return Debugged(path, analysis, "" if analysis else "It passed when it was replayed for the analysis.")
