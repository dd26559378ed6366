"""The hidden command that `status --toolchain` runs as a build action, and `bisect` on another torch."""

import argparse
from pathlib import Path

from torch_repro._cli.terminal import Outcome, say
from torch_repro._commands.forms import run_each_form
from torch_repro._errors import CannotJudge, Exit
from torch_repro._store import schema
from torch_repro._store.repro import Repro

HELP = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repro", type=Path, metavar="REPRO")


def execute(args: argparse.Namespace) -> Outcome:
    verdicts = run_each_form(Repro.open(args.repro), say)
    if verdicts.deciding.value == "unjudged":
        # That verdict is about this machine. The action fails so that it is not cached.
        raise CannotJudge(verdicts.deciding.detail)
    return Outcome(Exit.OK, data=schema.to_plain(verdicts))
