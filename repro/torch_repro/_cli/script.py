"""Implements `python repro.py [run|minify|analyze ...]`, with the subcommands and flags of torch's own scripts."""

import argparse
import os
from collections.abc import Sequence

from torch_repro._cli.main import main
from torch_repro._cli.terminal import say

_ISOLATED = "every replay already runs in a worker process, and workers are reused"
_ON_DISK = "intermediate values are kept on disk while they are needed, and no longer"
_EXPORTED = "each candidate is exported as the whole graph was"

# Flags of torch's scripts that are accepted and ignored, each with the reason. Those in _WITH_VALUE take a value.
NEEDLESS = {
    "--isolate": _ISOLATED,
    "--no-isolate": _ISOLATED,
    "--offload-to-disk": _ON_DISK,
    "--skip-saving-eager-intermediates": _ON_DISK,
    "--skip-saving-inductor-intermediates": _ON_DISK,
    "--skip-saving-float64-intermediates": _ON_DISK,
    "--skip-sanity": "a verified repro is replayed whole only if its suspected operations do not fail alone",
    "--max-granularity": "the search chooses its own step sizes",
    "--stable-hash": "blobs are always named by SHA-256",
    "--skip-check-deterministic": "that check costs only one more call of the compiled graph",
    "--minifier-export-mode": _EXPORTED,
    "--skip-export-error": _EXPORTED,
}
_WITH_VALUE = ("--max-granularity", "--minifier-export-mode", "--skip-export-error")


def run_script(file: str, argv: Sequence[str]) -> int:
    command, *rest = argv if argv and not argv[0].startswith("-") else ("run", *argv)
    parser = argparse.ArgumentParser(prog=os.path.basename(file), add_help=False, allow_abbrev=False)
    for flag in NEEDLESS:
        parser.add_argument(
            flag,
            dest=flag,
            action="store" if flag in _WITH_VALUE else "store_true",
            default=argparse.SUPPRESS,
        )
    given, rest = parser.parse_known_args(rest)
    for flag in vars(given):
        say(f"{flag} is not needed: {NEEDLESS[flag]}.")
    return main([command.replace("_", "-"), os.path.dirname(os.path.abspath(file)), *rest])
