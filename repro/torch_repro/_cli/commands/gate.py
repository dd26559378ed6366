import argparse
from pathlib import Path

from torch_repro._cli.github import annotate
from torch_repro._cli.junit import write_junit
from torch_repro._cli.terminal import Outcome, say, shown
from torch_repro._commands.gate import gate
from torch_repro._store.repro import Repro

HELP = "test that a repro still fails or passes, as `expect` in its repro.yaml says"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repro", type=Path, metavar="REPRO")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write the result as JUnit XML")


def execute(args: argparse.Namespace) -> Outcome:
    repro = Repro.open(args.repro)
    result = gate(repro, say)
    write_junit(args.junit, shown(repro.path), result.status, result.message)
    if not result.green:
        annotate(repro, f"The gate of {repro.path.resolve().name} is red", result.message)
    data = {"green": result.green, "expect": repro.manifest.expect, "verdicts": result.verdicts}
    return Outcome(result.status, result.message, data)
