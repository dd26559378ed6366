import argparse
import os
from pathlib import Path

from torch_repro._bazel.client import Client
from torch_repro._cli.terminal import Outcome, say
from torch_repro._commands.bisect import bisect
from torch_repro._errors import Exit
from torch_repro._store.repro import Repro

HELP = "find the first release of torch that broke a repro, or that fixed it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("repro", type=Path, metavar="REPRO")
    add("--from", dest="oldest", required=True, metavar="VERSION", help="the oldest release to try")
    add("--to", dest="newest", required=True, metavar="VERSION", help="the newest release to try")
    add(
        "--bazel-flag",
        action="append",
        default=[],
        metavar="=FLAG",
        help="under Bazel: a flag for the nested builds",
    )


def execute(args: argparse.Namespace) -> Outcome:
    root = os.environ.get("BUILD_WORKSPACE_DIRECTORY")
    client = Client.around(Path(root), args.bazel_flag) if root else None
    result = bisect(Repro.open(args.repro), args.oldest, args.newest, say, client)
    data = {"changed_in": result.changed_in, "verdicts": result.verdicts}
    return Outcome(Exit.OK if result.unchanged_in else Exit.UNJUDGED, result.sentence, data)
