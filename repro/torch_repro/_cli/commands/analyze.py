import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from torch_repro._cli.arguments import positive_int, seconds
from torch_repro._cli.progress import showing_progress
from torch_repro._cli.terminal import Outcome, shown
from torch_repro._cli.variant_flags import add_variant_flags, open_failure
from torch_repro._errors import Exit

if TYPE_CHECKING:
    from torch_repro._analyze.findings import Analysis

HELP = "find the source line and the part of the compiler behind a failure, and a workaround"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("repro", type=Path, metavar="REPRO")
    add("--out", type=Path, metavar="DIR", help="directory for the reports (default: REPRO/analysis)")
    add(
        "--minified",
        type=Path,
        metavar="DIR",
        help="a result of minify to use (default: REPRO/minified, or else minify first)",
    )
    add(
        "--source",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="look for your source files in DIR",
    )
    add(
        "--max-workarounds",
        type=positive_int,
        default=3,
        metavar="N",
        help="stop after N workarounds (default: 3)",
    )
    add(
        "--jobs", type=positive_int, metavar="N", help="number of workers (default: one for each core or GPU)"
    )
    add("--timeout", type=seconds, metavar="SECONDS", help="time limit for each phase of each replay")
    add_variant_flags(parser)


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.analyze import AnalyzeOptions, analyze
    from torch_repro._report.analysis import summary

    options = AnalyzeOptions(
        args.out, args.minified, args.jobs, args.timeout, args.max_workarounds, tuple(args.source)
    )
    with showing_progress() as progress:
        result = analyze(open_failure(args.repro, args), options, progress)
    if not result:
        return Outcome(
            Exit.DOES_NOT_FAIL, "The repro passes, so there is nothing to analyze.", summary.as_data(None)
        )
    analysis, out = result
    text = "\n".join(
        [*summary.as_lines(analysis), "", *closing_lines(analysis, out, "python PROGRAM ARGS...")]
    )
    return Outcome(Exit.OK, text, {"out": str(out), **summary.as_data(analysis)})


def closing_lines(analysis: "Analysis", out: Path, program: str) -> list[str]:
    """Says where the report is, and how to try the first workaround on the program."""
    from torch_repro._report.analysis import summary

    lines = [f"Report: {shown(out)}/{summary.PAGE}"]
    if analysis.workarounds and not analysis.workarounds[0].is_edit:
        first = shlex.quote(f"{shown(out)}/{summary.workaround_file(0)}")
        calls = f" --calls {call}" if (call := analysis.manifest.origin.call or 1) > 1 else ""
        lines.append(f"Next: torch-repro capture --apply {first}{calls} -- {program}")
    return lines
