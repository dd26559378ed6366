import argparse
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

from torch_repro._capture.options import STAGES, CaptureOptions
from torch_repro._cli.arguments import positive_int, seconds
from torch_repro._cli.capture_summary import advice_after, describe, summary_data
from torch_repro._cli.progress import showing_progress
from torch_repro._cli.terminal import Outcome, shown
from torch_repro._errors import ReproError
from torch_repro._failures.costs import DEFAULT_MAX_RATIO
from torch_repro._failures.kinds import COST_KINDS
from torch_repro._words import count

if TYPE_CHECKING:
    from torch_repro._commands.apply import Applied

HELP = "run a program unedited, and save each torch.compile failure as a repro"


def add_capture_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `capture` and `debug` share."""
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        default=CaptureOptions.out,
        metavar="DIR",
        help="directory for the repros (default: repros)",
    )
    add(
        "--stage",
        choices=STAGES,
        default=CaptureOptions.stage,
        help="the stage of compilation at which to save a graph (default: auto)",
    )
    add("--no-accuracy", dest="accuracy", action="store_false", help="do not look for wrong results")
    add(
        "--shapes",
        type=positive_int,
        default=CaptureOptions.shapes,
        metavar="N",
        help="how many input shapes to check for each graph (default: %(default)s)",
    )
    add(
        "--calls",
        type=_calls,
        default=CaptureOptions.calls,
        metavar="FIRST:LAST",
        help="also save and check the calls with these numbers",
    )
    add("--every", type=positive_int, metavar="N", help="also check every Nth call of each graph")
    add(
        "--watch-nan", action="store_true", help="also check a call whose outputs or gradients are not finite"
    )
    add(
        "--defer",
        action=argparse.BooleanOptionalAction,
        help="only save calls while the program runs, and check them after it (default: with several ranks or a GPU)",
    )
    add(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help="treat a compilation or call that takes longer as a hang",
    )
    add(
        "--performance",
        action="store_true",
        help="also look for graphs that are slower or need more memory than eager, or compile slowly",
    )
    add(
        "--max-ratio",
        type=float,
        metavar="RATIO",
        help=f"a cost is too high from this many times its baseline on (default: {DEFAULT_MAX_RATIO})",
    )
    for flag, unit, what, default in (
        ("--floor-ms", "MS", "time for a call", 1000 * COST_KINDS["slow"].default_floor),
        ("--floor-mb", "MB", "memory", COST_KINDS["memory"].default_floor / 1e6),
        ("--floor-compile-seconds", "SECONDS", "compile time", COST_KINDS["slow_compile"].default_floor),
    ):
        add(flag, type=float, metavar=unit, help=f"the least extra {what} that counts (default: {default:g})")
    add("--stop-after-first", action="store_true", help="end the program once there is a repro")
    add(
        "--build-system",
        choices=("bazel", "buck2"),
        help="which build files to write (default: buck2 under a .buckconfig, else bazel)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_capture_flags(parser)
    add = parser.add_argument
    add(
        "--apply",
        type=Path,
        metavar="FILE",
        help="run with this workaround file, or with the first workaround of this analysis directory",
    )
    add(
        "--no-baseline",
        action="store_true",
        help="with --apply: skip the run that times some steps without the workaround",
    )
    add("command", nargs=argparse.REMAINDER, metavar="-- python PROGRAM ARGS...")


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.apply import capture_applying
    from torch_repro._commands.capture import capture

    if args.no_baseline and not args.apply:
        raise ReproError("--no-baseline has no effect without --apply: add --apply, or leave it out.")
    command, options = command_of(args), options_of(args)
    with showing_progress(visible=False) as progress:
        if args.apply:
            return _outcome_with_workaround(
                capture_applying(args.apply, command, options, progress, baseline=not args.no_baseline)
            )
        captured = capture(command, options, progress)
    advice = advice_after(captured.summary, captured.program_status, watched_nan=options.watch_nan)
    return Outcome(captured.status, describe(captured.summary, advice), summary_data(captured.summary))


def options_of(args: argparse.Namespace) -> CaptureOptions:
    names = (field.name for field in dataclasses.fields(CaptureOptions))
    return CaptureOptions(**{name: getattr(args, name) for name in names if name in args})


def _outcome_with_workaround(applied: "Applied") -> Outcome:
    captured = applied.captured
    after, before = applied.step_seconds, applied.baseline_step_seconds
    checked = count(captured.summary.checked, "call")
    if captured.summary.repros or captured.program_status:
        result = "the program still fails"
    elif captured.status:
        result = "not everything could be checked"
    elif applied.failed_before:
        result = f"nothing fails in the {checked} checked, among them each that failed before"
    else:
        result = (
            f"no failure was seen in the {checked} checked. "
            "No repro says which call failed before: if it was a later one, name it with --calls"
        )
    if after is None:
        cost = "No compiled function was called often enough to time a step."
    elif before is None:
        cost = f"A step takes {1000 * after:,.3f} ms. No step was timed without the workaround."
    else:
        change = f"{after / before - 1:+.0%}"
        cost = f"A step takes {1000 * after:,.3f} ms, and {1000 * before:,.3f} ms without it ({change})."
    text = "\n".join([describe(captured.summary), f"Under {shown(applied.workaround)}, {result}.", cost])
    times = {"step_seconds": after, "baseline_step_seconds": before}
    return Outcome(captured.status, text, {**summary_data(captured.summary), **times})


def command_of(args: argparse.Namespace) -> list[str]:
    command: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise ReproError("There is no program to run: add `-- python PROGRAM ARGS...`.")
    return command


def _calls(text: str) -> range:
    found = re.fullmatch(r"(\d+)(?::(\d+))?", text)
    if not found or not (calls := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range of calls, such as 990:1000")
    return calls
