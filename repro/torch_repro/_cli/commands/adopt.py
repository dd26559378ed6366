import argparse
from pathlib import Path

from torch_repro._capture.options import CaptureOptions
from torch_repro._cli.terminal import Outcome, shown
from torch_repro._commands.adopt import adopt
from torch_repro._errors import Exit
from torch_repro._targets import next_commands

HELP = "add the new repros of a failed compile_test to the source tree, as known failures"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("test", metavar="LABEL", help="the compile_test target that failed")
    add("--from", dest="outputs", type=Path, metavar="PATH", help="the test's outputs, if it ran elsewhere")
    add(
        "--out",
        type=Path,
        default=CaptureOptions.out,
        metavar="DIR",
        help="directory for the repros (default: repros)",
    )


def execute(args: argparse.Namespace) -> Outcome:
    paths = adopt(args.test, args.outputs, args.out)
    lines = []
    for path in paths:
        lines += [f"{shown(path)} is now a known failure of {args.test}.", "Next:"]
        lines += [f"  {command}" for command in next_commands(path)]
    return Outcome(Exit.OK, "\n".join(lines), {"repros": [str(path) for path in paths]})
