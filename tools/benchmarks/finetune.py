"""A pretrained model that is fine-tuned as people do it: alone, under capture, and under `debug` with a planted bug."""

import argparse
import statistics
import sys
from pathlib import Path

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run

_JOB = Path(__file__).with_name("finetune_program.py")
_BUG = "avg_pool_ceil_backward"


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    place, job = emptied(corpus.work / "finetune"), [sys.executable, _JOB]
    alone = run(job, place / "alone.log")
    if alone.status:
        raise SystemExit(alone.output)
    first, last = (statistics.mean(part) for part in (alone.data["losses"][:10], alone.data["losses"][-10:]))
    print(f"Alone, the loss goes from {first:.2f} to {last:.2f}.\n")
    print_table([_healthy(place, job, alone.data["weights"])])
    print_table(_debugged(place, job, corpus.directory / "bugs" / f"{bug}.py") for bug in args.bugs or [_BUG])


def _healthy(place: Path, job: list[object], weights: str) -> dict[str, object]:
    done = run([*TORCH_REPRO, "capture", "--json", "--watch-nan", "--", *job], place / "capture.log")
    if not done.data:
        raise SystemExit(done.output)
    return {
        "graphs": done.data["graphs"],
        "calls checked": f"{done.data['checked']} of {done.data['calls']}",
        "repros": len(done.data["repros"]),
        "skipped": len(done.data["skipped"]),
        "ran in eager": ", ".join(item["name"] for item in done.data["uncompiled"]),
        "same weights as alone": weights in done.output,
        "seconds": done.seconds,
    }


def _debugged(place: Path, job: list[object], bug: Path) -> dict[str, object]:
    done = run([*TORCH_REPRO, "debug", "--json", "--", *job, bug], place / bug.stem / "debug.log")
    if not (analyses := done.data.get("analyses")):
        raise SystemExit(f"debug found nothing with {bug.stem} planted:\n{done.output}")
    return {
        "bug": bug.stem,
        "repros": len(analyses),
        "lines named": ", ".join(item["source"] for one in analyses for item in one.get("divergences", ())),
        "culprit": ", ".join(str(one.get("culprit")) for one in analyses),
        "seconds": done.seconds,
    }
