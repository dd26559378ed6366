import argparse
import re
from pathlib import Path

from torch_repro._cli.arguments import seconds
from torch_repro._cli.terminal import Outcome, say
from torch_repro._cli.variant_flags import add_variant_flags, open_variant
from torch_repro._failures.verdict import Verdict
from torch_repro._store import schema

HELP = "replay a repro, and say whether it still fails"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repro", type=Path, metavar="REPRO")
    parser.add_argument(
        "--device", type=device, metavar="DEV", help="move the repro to this device, such as cpu"
    )
    parser.add_argument(
        "--timeout", type=seconds, metavar="SECONDS", help="time limit for each phase of the replay"
    )
    add_variant_flags(parser)


def execute(args: argparse.Namespace) -> Outcome:
    return replay(args)[1]


def replay(args: argparse.Namespace) -> tuple[Verdict, Outcome]:
    from torch_repro._commands.run import run

    repro = open_variant(args.repro, args)
    verdict = run(repro, device=args.device, timeout=args.timeout, accuracy=args.accuracy is not False)
    outcome = outcome_of(verdict)
    if repro.manifest.random_data:
        text = f"{outcome.text}\nThis replay used random data instead of the program's."
        outcome = Outcome(outcome.status, text, outcome.data | {"random_data": True})
    return verdict, outcome


def outcome_of(verdict: Verdict) -> Outcome:
    for note in verdict.notes:
        say(note)
    failure = verdict.failure
    data = {
        "verdict": verdict.value,
        "kind": failure and failure.kind,
        "signature": failure and schema.to_plain(failure.signature),
        "ratio": verdict.measurement and verdict.measurement.ratio,
        "detail": verdict.detail,
        "notes": list(verdict.notes),
    }
    kind = f" ({failure.kind})" if failure else ""
    return Outcome(verdict.status, f"{verdict.value}{kind}: {verdict.detail}".removesuffix(": "), data)


def device(text: str) -> str:
    if not re.fullmatch(r"cpu|(cuda|xpu|mps)(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a device, such as cpu or cuda:0")
    return text
