"""Two gloo ranks under each way of parallel training, healthy and with a planted bug."""

import argparse
import sys
from pathlib import Path

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run

_JOB = Path(__file__).parents[2] / "tests" / "capture" / "programs" / "parallel.py"


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    jobs = [[strategy, *bug] for strategy in ("ddp", "fsdp", "tensor") for bug in ([], ["accuracy"])]
    print_table(_measure(emptied(corpus.work / "-".join(["ranks", *job])), job) for job in jobs)


def _measure(place: Path, job: list[str]) -> dict[str, object]:
    command = [*TORCH_REPRO, "capture", "--json", "--", sys.executable, _JOB, place / "meet", *job]
    summary = run(command, place / "capture.log", {"GLOO_SOCKET_IFNAME": "lo"}).data
    replays = [run([*TORCH_REPRO, "run", "--json", path], place / "run.log") for path in summary["repros"]]
    return {
        "strategy": job[0],
        "bug planted": len(job) > 1,
        "calls checked": f"{summary['checked']} of {summary['calls']}",
        "skipped": len(summary["skipped"]),
        "repros": len(replays),
        "in one process": ", ".join(replay.data["verdict"] for replay in replays),
    }
