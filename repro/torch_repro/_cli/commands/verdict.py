"""The hidden command that `status --toolchain` runs as a build action, once for each repro."""

import argparse
from pathlib import Path

from torch_repro._cli.terminal import Outcome
from torch_repro._commands.run import run
from torch_repro._errors import CannotJudge, Exit
from torch_repro._store import schema
from torch_repro._store.repro import Repro

HELP = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repro", type=Path, metavar="REPRO")


def execute(args: argparse.Namespace) -> Outcome:
    verdict = run(Repro.open(args.repro))
    if verdict.value == "unjudged":
        # That verdict is about this machine. The action fails so that it is not cached.
        raise CannotJudge(verdict.detail)
    return Outcome(Exit.OK, data=schema.to_plain(verdict))
