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
    group = parser.add_argument_group("changes to the repro (they apply to this run only)")
    add = group.add_argument
    add("--random-data", action="store_true", help="use random data for the blobs that are missing")
    add_data_flag = group.add_mutually_exclusive_group().add_argument
    add_data_flag(
        "--save-dir", type=absolute, metavar="DIR", help="also look for blobs (saved tensors) in DIR"
    )
    add_data_flag("--no-save-dir", action="store_true", help="use random data for every blob")
    add("--backend", metavar="NAME", help="compile with this backend")
    add("--autocast", action=argparse.BooleanOptionalAction, help="switch autocast on or off")
    add("--only-fwd", action="store_true", help="run only the forward pass")
    add(
        "--tracing-mode",
        choices=("real", "fake", "symbolic"),
        help="symbolic makes every size dynamic; real and fake make every size static",
    )
    add("--check-str", metavar="TEXT", help="count an error only if its message contains TEXT")
    add_accuracy_flag = group.add_mutually_exclusive_group().add_argument
    add_accuracy_flag("--accuracy", action="store_const", const=True, help="look for a wrong result")
    add_accuracy_flag(
        "--no-accuracy", dest="accuracy", action="store_const", const=False, help="look for errors only"
    )
    add_accuracy_flag(
        "--strict-accuracy",
        action="store_true",
        help="count an integer as wrong even if rounding explains it",
    )


def changes_of(args: argparse.Namespace) -> Changes:
    return Changes(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Changes)})


def open_variant(path: Path, args: argparse.Namespace) -> Repro:
    return variant_of(Repro.open(path), changes_of(args), say)


def open_failure(path: Path, args: argparse.Namespace) -> Repro:
    """Opens a repro for a command that needs its recorded failure, and refuses flags that rule that failure out."""
    repro = open_variant(path, args)
    kind = repro.manifest.kind
    if args.accuracy is False and KINDS[kind].is_wrong_result:
        raise DoesNotFail(f"{path} records a wrong result, which --no-accuracy ignores: leave that flag out.")
    if (args.accuracy or args.strict_accuracy) and not KINDS[kind].is_wrong_result:
        raise DoesNotFail(
            f"{path} records a failure of the kind {kind}, and not a wrong result: "
            "leave out --accuracy and --strict-accuracy."
        )
    return repro


def absolute(text: str) -> Path:
    """Makes a path argument absolute, because a build target changes directory before the command runs."""
    return Path(text).absolute()
