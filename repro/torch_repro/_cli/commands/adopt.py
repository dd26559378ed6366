import argparse
from pathlib import Path

from torch_repro._capture.options import CaptureOptions
from torch_repro._cli.terminal import Outcome, shown
from torch_repro._commands.adopt import adopt
from torch_repro._errors import Exit
from torch_repro._targets import next_commands

HELP = "bring the new repros of a failed compile_test into the tree, as known failures"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("test", metavar="LABEL")
    add("--from", dest="outputs", type=Path, metavar="PATH", help="its outputs, if it ran elsewhere")
    add(
        "--out",
        type=Path,
        default=CaptureOptions.out,
        metavar="DIR",
        help="where repros go (default: repros)",
    )


def execute(args: argparse.Namespace) -> Outcome:
    paths = adopt(args.test, args.outputs, args.out)
    lines = []
    for path in paths:
        lines += [f"{shown(path)} is now known to {args.test}.", "Next:"]
        lines += [f"  {command}" for command in next_commands(path)]
    return Outcome(Exit.OK, "\n".join(lines), {"repros": [str(path) for path in paths]})
