import argparse
import dataclasses

from torch_repro._cli.commands.capture import command_of
from torch_repro._cli.explanation_text import describe, summary_lines, tables
from torch_repro._cli.terminal import Outcome, Table
from torch_repro._errors import Exit

HELP = "run a program unedited, and say where compiling costs time: its graphs, graph breaks and recompiles"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_limits(parser)
    parser.add_argument("--verbose", action="store_true", help="list every operation and guard")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- python PROGRAM ARGS...")


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-graph-breaks", type=_limit, metavar="N", help="exit with 10 on more than N graph breaks"
    )
    parser.add_argument(
        "--max-recompiles", type=_limit, metavar="N", help="exit with 10 on more than N recompiles"
    )


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.explain import explain

    explanation, status = explain(command_of(args))
    exceeded = explanation.passed_limits(args.max_graph_breaks, args.max_recompiles)
    closing_lines = list(exceeded)
    if status:
        closing_lines.append(f"The program exited with {status}.")
    elif exceeded:
        status = Exit.FAILED
    elif not explanation.frames and (args.max_graph_breaks, args.max_recompiles) != (None, None):
        # Nothing was compiled, so the limits were not checked, which must not read as a pass.
        status = Exit.UNJUDGED
    text = "\n".join([describe(explanation, verbose=args.verbose), *closing_lines])
    # --verbose lists every operation and guard, which reads better as lines than in a table.
    layout: list[Table | str] = (
        [*tables(explanation), *summary_lines(explanation), *closing_lines]
        if explanation.frames and not args.verbose
        else []
    )
    return Outcome(status, text, {**dataclasses.asdict(explanation), "passed_limits": exceeded}, layout)


def _limit(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
