import argparse
import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from torch_repro._cli.arguments import positive_int, seconds
from torch_repro._cli.progress import showing_progress
from torch_repro._cli.terminal import Outcome, say, shown
from torch_repro._cli.variant_flags import add_variant_flags, open_failure
from torch_repro._errors import Exit, ReproError, as_repro_error
from torch_repro._store.repro import KERNEL, STANDALONE, find_repros
from torch_repro._words import byte_size, count

if TYPE_CHECKING:
    from torch_repro._commands.minify import Result

HELP = "shrink repros to the few operations that matter"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "repros",
        nargs="*",
        type=Path,
        metavar="REPRO",
        help="default: each repro below this directory that has no up-to-date result",
    )
    add("--out", type=Path, metavar="DIR", help="directory for the result (default: REPRO/minified)")
    add(
        "--jobs", type=positive_int, metavar="N", help="number of workers (default: one for each core or GPU)"
    )
    add("--budget", type=seconds, metavar="SECONDS", help="stop searching after this long")
    add("--max-queries", type=positive_int, metavar="N", help="stop searching after N trials")
    add("--resume", type=Path, metavar="DIR", help="continue from this earlier result")
    add("--scrub", action="store_true", help="require a result with none of your values or paths")
    add("--timeout", type=seconds, metavar="SECONDS", help="time limit for each phase of each trial")
    add_variant_flags(parser)


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.minify import MinifyOptions, may_await_minifying, minify

    paths = args.repros or [path for path in find_repros(Path()) if may_await_minifying(path)]
    if not paths:
        return Outcome(Exit.OK, "No repro below this directory needs minifying.", {"repros": []})
    if len(paths) > 1 and (args.out or args.resume):
        raise ReproError("--out and --resume apply to a single repro: name just one.")
    given = {
        field.name: getattr(args, field.name)
        for field in dataclasses.fields(MinifyOptions)
        if field.name in args
    }
    outcomes = []
    with _catching_interrupts() as interrupted:
        for path in paths:
            try:
                options = MinifyOptions(**given, interrupted=interrupted)
                with showing_progress() as progress:
                    outcomes.append(outcome_of(minify(open_failure(path, args), options, progress)))
            except (ReproError, OSError) as raised:
                if len(args.repros) == 1:
                    raise
                error = as_repro_error(raised, path)
                say(str(error))
                outcomes.append(Outcome(error.status, data={"error": str(error)}))
            if interrupted():
                break
    if len(args.repros) == 1:
        return outcomes[0]
    entries = [{"repro": str(path), **outcome.data} for path, outcome in zip(paths, outcomes, strict=False)]
    text = "\n\n".join(outcome.text for outcome in outcomes if outcome.text)
    return Outcome(max(outcome.status for outcome in outcomes), text, {"repros": entries})


def outcome_of(result: "Result") -> Outcome:
    from torch_repro._case.printer import print_function
    from torch_repro._case.settings import needs_of
    from torch_repro._report.disclosure import disclosure_lines
    from torch_repro._source.case import SourceCase
    from torch_repro._source.syntax import with_double_quotes

    record, case = result.record, result.case
    needs = needs_of(case.state)
    data = {
        "out": str(result.repro.path),
        "ops_before": record.ops_before,
        "ops_after": record.ops_after,
        "bytes_before": record.bytes_before,
        "bytes_after": case.tensor_bytes,
        "queries": result.queries,
        "complete": record.complete,
        "needs": needs,
        "others": [str(path) for path in result.others],
        **({"kept": result.kept} if record.scrubbed else {}),
    }
    if isinstance(case, SourceCase):
        data |= {"lines_before": record.lines_before, "lines_after": record.lines_after}
        code = [with_double_quotes(case.text)] if case.line_count <= 40 else []
        sizes = f"{count(record.lines_before or 0, 'line')} to {case.line_count:,}"
    else:
        code = [print_function(function) + "\n" for function in case.functions if case.op_count <= 20]
        sizes = (
            f"{count(record.ops_before, 'operation')} to {record.ops_after:,}, and "
            f"{byte_size(record.bytes_before)} of tensors to {byte_size(case.tensor_bytes)}"
        )
    claim = "It was measured with" if result.repro.manifest.cost else "The bug needs"
    lines = [
        *code,
        result.repro.manifest.summary,
        f"Reduced {sizes} ({count(record.queries, 'trial')}).",
        *([f"{claim}: {', '.join(needs)}."] if needs else []),
        *([] if record.complete else ["Incomplete: run minify again to go on from here."]),
        *([] if record.standalone else [f"{STANDALONE} does not show the failure; repro.py does."]),
        *(f"Another failure: {shown(path)}" for path in result.others),
        *(disclosure_lines(result.kept) if record.scrubbed else []),
        *(
            [f"Triton alone fails on one kernel: {shown(result.repro.path / KERNEL)}"]
            if record.kernel
            else []
        ),
        f"Result: {shown(result.repro.path / STANDALONE)}",
    ]
    return Outcome(Exit.OK, "\n".join(lines), data)


@contextlib.contextmanager
def _catching_interrupts() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether Ctrl-C or SIGTERM has arrived.

    The first such signal ends the search and keeps its result. A second Ctrl-C ends the command.
    """
    stop_requested = threading.Event()

    def stop(number: int, frame: object) -> None:
        if stop_requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop_requested.set()

    old_handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop_requested.is_set
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
