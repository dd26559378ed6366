"""The torch-repro command."""

import argparse
import contextlib
import importlib
import json
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from torch_repro._cli import commands
from torch_repro._cli.arguments import positive_int
from torch_repro._cli.junit import Report
from torch_repro._cli.terminal import Outcome, can_draw_on, forget_notes, print_line, shown
from torch_repro._errors import Exit, ReproError, as_repro_error, system_error
from torch_repro._logs import log
from torch_repro._store import limits

Execute = Callable[[argparse.Namespace], Outcome]


def main(argv: Sequence[str] | None = None, execute: Execute | None = None) -> int:
    return int(run_command(argv, execute).status)


def run_command(argv: Sequence[str] | None, execute: Execute | None) -> Outcome:
    """Parses the arguments, runs the command and prints its outcome.

    If `execute` is given, it is called instead of the command's own function, which it can find in `args.execute`.
    """
    report = Report(sys.argv[1:] if argv is None else argv)
    report.start()
    try:
        args = _parser().parse_args(argv)
    except _BadArguments as error:
        report.fail(error.reason)
        raise
    if "junit" in args:
        report.name = shown(args.repro)
    log.debug("Running with these arguments: %s", args)
    if args.limit_scale:
        os.environ[limits.SCALE_VARIABLE] = str(args.limit_scale)
    outcome = attempt(lambda: (execute or args.execute)(args), report)
    forget_notes()
    return attempt(lambda: _print_outcome(outcome, args), report)


def attempt(action: Callable[[], Outcome], report: Report) -> Outcome:
    """Calls `action`, and turns each error that is not a bug of ours into a message and an exit status."""
    try:
        return action()
    except (ReproError, OSError) as error:
        log.debug("The command ends with an error.", exc_info=True)
        failure = as_repro_error(error)
        return _failure(failure.status, str(failure), report)
    except MemoryError:
        return _failure(Exit.UNJUDGED, "This machine ran out of memory.", report)
    except KeyboardInterrupt:
        return _failure(128 + signal.SIGINT, "Interrupted.", report)
    except Exception as error:
        report.fail(f"torch-repro itself failed with {error!r}.\n{traceback.format_exc()}")
        raise


def _failure(status: int, message: str, report: Report) -> Outcome:
    report.fail(message)
    print_line(message)
    return Outcome(status, data={"error": message})


def _print_outcome(outcome: Outcome, args: argparse.Namespace) -> Outcome:
    line = json.dumps(outcome.data)
    try:
        if outcome.layout and can_draw_on(sys.stdout):
            from torch_repro._cli.rich_output import print_layout

            print_layout(outcome.layout)
        elif outcome.text:
            encoding = sys.stdout.encoding or "utf-8"
            print(outcome.text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        if args.json:
            print(line, flush=True)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Python would fail again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if args.json_file:
        try:
            args.json_file.write_text(line + "\n")
        except OSError as error:
            raise system_error(error, args.json_file) from None
    return outcome


class _BadArguments(SystemExit):
    def __init__(self, reason: str) -> None:
        super().__init__(int(Exit.BAD_INPUT))
        self.reason = reason


class _Parser(argparse.ArgumentParser):
    """An argument parser whose SystemExit carries the error message, for the JUnit report."""

    def error(self, message: str) -> NoReturn:
        with contextlib.suppress(SystemExit):
            super().error(message)
        raise _BadArguments(f"{self.prog}: {message}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="torch-repro", description="Capture a torch.compile failure, and shrink it to a few operations."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        help_texts = {"help": module.HELP, "description": module.HELP} if module.HELP else {}
        command = subparsers.add_parser(found.name.rstrip("_").replace("_", "-"), **help_texts)
        command.set_defaults(execute=module.execute)
        module.add_arguments(command)
        command.add_argument(
            "--json", action="store_true", help="also print the result as JSON, on the last line"
        )
        command.add_argument(
            "--json-file", type=Path, metavar="FILE", help="write the result to FILE as JSON"
        )
        command.add_argument(
            "--limit-scale", type=positive_int, metavar="N", help="multiply the limits on a repro's size by N"
        )
    return parser
