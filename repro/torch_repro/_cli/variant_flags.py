"""The flags of torch's scripts that change what is replayed. Commands that replay a repro share them."""

import argparse
import dataclasses
from pathlib import Path

from torch_repro._cli.terminal import say
from torch_repro._commands.variant import Changes, variant_of
from torch_repro._errors import DoesNotFail
from torch_repro._failures.kinds import KINDS
from torch_repro._store.repro import Repro


def add_variant_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("changes to the repro, for this command alone")
    add = group.add_argument
    add("--random-data", action="store_true", help="use random data for the blobs that are missing")
    source = group.add_mutually_exclusive_group().add_argument
    source("--save-dir", type=absolute, metavar="DIR", help="look for blobs here too")
    source("--no-save-dir", action="store_true", help="use random data for every blob")
    add("--backend", metavar="NAME", help="compile with this backend")
    add("--autocast", action=argparse.BooleanOptionalAction, help="switch autocast on or off")
    add("--only-fwd", action="store_true", help="leave the backward pass out")
    add(
        "--tracing-mode",
        choices=("real", "fake", "symbolic"),
        help="make all sizes dynamic (symbolic), or none",
    )
    add("--check-str", metavar="TEXT", help="an error counts only if it contains this")
    rule = group.add_mutually_exclusive_group().add_argument
    rule("--accuracy", action="store_const", const=True, help="look for a wrong result")
    rule("--no-accuracy", dest="accuracy", action="store_const", const=False, help="look for errors only")
    rule("--strict-accuracy", action="store_true", help="count an integer that a rounding flipped as wrong")


def changes_of(args: argparse.Namespace) -> Changes:
    return Changes(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Changes)})


def open_variant(path: Path, args: argparse.Namespace) -> Repro:
    return variant_of(Repro.open(path), changes_of(args), say)


def open_failure(path: Path, args: argparse.Namespace) -> Repro:
    """For a command that follows the recorded failure, which the flags must not rule out."""
    repro = open_variant(path, args)
    kind = repro.manifest.kind
    if args.accuracy is False and KINDS[kind].is_wrong_result:
        raise DoesNotFail(f"{path} records a wrong result, which --no-accuracy does not look for.")
    if (args.accuracy or args.strict_accuracy) and not KINDS[kind].is_wrong_result:
        raise DoesNotFail(f"{path} records a failure of the kind {kind}, and not a wrong result.")
    return repro


def absolute(text: str) -> Path:
    """A target changes its directory before the command runs."""
    return Path(text).absolute()
