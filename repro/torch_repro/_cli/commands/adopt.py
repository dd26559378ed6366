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
    adopted = adopt(args.test, args.outputs, args.out)
    lines = []
    for item in adopted:
        if item.edits:
            lines.append(f"{shown(item.path)} is now in the source tree. Before the tests can pass:")
            lines += [f"  {edit}" for edit in item.edits]
        else:
            lines.append(f"{shown(item.path)} is now a known failure of {args.test}.")
        lines += ["Next:", *(f"  {command}" for command in next_commands(item.path))]
    return Outcome(Exit.OK, "\n".join(lines), {"repros": [str(item.path) for item in adopted]})
