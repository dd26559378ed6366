"""What capture costs a training step, in time."""

import argparse
import statistics
import sys
from pathlib import Path

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run

_JOB = Path(__file__).with_name("cost_program.py")


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    place = emptied(corpus.work / "cost")
    print_table(_measure(place, flags) for flags in ([], ["--watch-nan"]))


def _measure(place: Path, flags: list[str]) -> dict[str, object]:
    done = run([*TORCH_REPRO, "capture", *flags, "--", sys.executable, _JOB], place / "steps.log")
    if done.status:
        raise SystemExit(done.output)
    plain, watched = done.data["plain"], done.data["watched"]
    added = statistics.median(b / a for a, b in zip(plain, watched, strict=True)) - 1
    return {
        "command": " ".join(["capture", *flags]),
        "plain step, ms": statistics.median(plain) * 1000,
        "watched step, ms": statistics.median(watched) * 1000,
        "median of pairs": f"{added:+.2%}",
    }
