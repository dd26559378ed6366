"""The hidden command that `status --toolchain` and `bisect` run as a build action, or on another torch."""

import argparse
from pathlib import Path

from torch_repro._cli.terminal import Outcome, say
from torch_repro._commands.forms import FormVerdicts, run_each_form
from torch_repro._commands.toolchains import verdict_with_packages
from torch_repro._errors import CannotJudge, Exit
from torch_repro._store import schema
from torch_repro._store.repro import Repro

HELP = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repro", type=Path, metavar="REPRO")
    parser.add_argument("--release", type=Path, metavar="DIR", help="where another torch is installed")


def execute(args: argparse.Namespace) -> Outcome:
    repro = Repro.open(args.repro)
    verdicts = (
        FormVerdicts(verdict_with_packages(repro, args.release))
        if args.release
        else run_each_form(repro, say)
    )
    if verdicts.deciding.value == "unjudged":
        # That verdict is about this machine. The action fails so that it is not cached.
        raise CannotJudge(verdicts.deciding.detail)
    return Outcome(Exit.OK, data=schema.to_plain(verdicts))
