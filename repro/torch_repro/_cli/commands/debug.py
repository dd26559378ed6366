import argparse
import shlex
from typing import TYPE_CHECKING

from torch_repro._cli.capture_summary import advice_after, coverage_lines, summary_data
from torch_repro._cli.commands.analyze import closing_lines
from torch_repro._cli.commands.capture import add_capture_flags, command_of, options_of
from torch_repro._cli.progress import showing_progress
from torch_repro._cli.terminal import Outcome, shown
from torch_repro._store.repro import STANDALONE, Repro

if TYPE_CHECKING:
    from torch_repro._commands.debug import Debugged

HELP = "run a program unedited, and say what torch.compile gets wrong, on which line, and what to do"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_capture_flags(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- python PROGRAM ARGS...")


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.debug import debug

    command = command_of(args)
    with showing_progress(visible=False) as progress:
        captured, results = debug(command, options_of(args), progress)
    advice = advice_after(captured.summary, captured.program_status, watched_nan=args.accuracy)
    lines = [*coverage_lines(captured.summary), *filter(None, [advice])]
    for result in results:
        lines += ["", *_lines(result, shlex.join(command))]
    data = {**summary_data(captured.summary), "analyses": list(map(_data, results))}
    return Outcome(captured.status, "\n".join(lines), data)


def _lines(result: "Debugged", program: str) -> list[str]:
    from torch_repro._report.analysis import summary

    if not result.analysis:
        return [
            Repro.open(result.repro).manifest.summary,
            f"{shown(result.repro)} was not analyzed. {result.error}",
        ]
    analysis, out = result.analysis
    script = f"Smallest script: {shown(out / STANDALONE)}"
    return [*summary.as_lines(analysis), "", script, *closing_lines(analysis, out, program)]


def _data(result: "Debugged") -> dict[str, object]:
    from torch_repro._report.analysis import summary

    if not result.analysis:
        return {"repro": str(result.repro), "error": result.error}
    analysis, out = result.analysis
    return {"repro": str(result.repro), "out": str(out), **summary.as_data(analysis)}
