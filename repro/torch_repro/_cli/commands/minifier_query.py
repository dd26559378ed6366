"""The `minifier-query` command of torch's scripts: exits with 1 if the repro fails in any way, and else with 0."""

import argparse
from dataclasses import replace

from torch_repro._cli.commands import run
from torch_repro._cli.terminal import Outcome
from torch_repro._errors import Exit

HELP = None

add_arguments = run.add_arguments


def execute(args: argparse.Namespace) -> Outcome:
    verdict, outcome = run.replay(args)
    if verdict.value == "unjudged":
        return outcome
    fails = verdict.failure and not verdict.failure.lacks_check_str
    return replace(outcome, status=1 if fails else Exit.OK)
