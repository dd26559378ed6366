"""The memory that capture and replay need, beside that of the training job alone."""

import argparse
import contextlib
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.running import TORCH_REPRO, Corpus, Run, emptied, print_table, run

_JOB = Path(__file__).with_name("memory_program.py")
_WIDTHS = {"0.2 GB": 1296, "2 GB": 4096}


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    print_table(row for weights in _WIDTHS for row in _rows(emptied(corpus.work / "memory"), weights))


def _rows(place: Path, weights: str) -> Iterator[dict[str, object]]:
    job, capture = [sys.executable, _JOB, _WIDTHS[weights]], [*TORCH_REPRO, "capture", "--"]
    # The kernels are built first, so that the compiler's memory does not inflate the job's.
    run(job, place / "warm.log")
    alone, peaks_alone = _watched(place, job, 0)

    def row(command: str, done: Run, peaks: Counter[str]) -> dict[str, object]:
        return {
            "weights": weights,
            "command": command,
            "the job's process": _beside(done.data["peak"], alone.data["peak"]) if done.data else None,
            "all processes": _beside(peaks["Pss"] // 1024, peaks_alone["Pss"] // 1024),
            "all, without mapped files": _beside(peaks["Pss_Anon"] // 1024, peaks_alone["Pss_Anon"] // 1024),
            "seconds": done.seconds,
        }

    yield row("the job alone", alone, peaks_alone)
    yield row("capture", *_watched(place, [*capture, *job], 0))
    yield row("capture, with a bug", *_watched(place, [*capture, *job, "accuracy"], 10))
    (repro,) = place.glob("repros/*/repro.yaml")
    yield row("run", *_watched(place, [*TORCH_REPRO, "run", repro.parent], 10))
    shutil.rmtree(place / "repros")


def _beside(megabytes: int, alone: int) -> str:
    return f"{megabytes:,} MB ({megabytes / alone:.2f})"


def _watched(place: Path, command: list[object], status: int) -> tuple[Run, Counter[str]]:
    """Runs a command, and returns the peaks of its processes' memory, taken together, in kB."""
    mark, peaks = f"BENCHMARK_JOB={place}\0".encode(), Counter[str]()

    def watch(seconds: float) -> None:
        nonlocal peaks
        peaks |= sum((_memory(process, mark) for process in Path("/proc").glob("[0-9]*")), Counter[str]())

    done = run(command, place / "job.log", {"BENCHMARK_JOB": place}, watch=watch)
    if done.status != status:
        raise SystemExit(done.output)
    return done, peaks


def _memory(process: Path, mark: bytes) -> Counter[str]:
    """Its proportional set sizes, in which a shared page counts once, if it is one of the job's."""
    with contextlib.suppress(OSError):
        if mark in (process / "environ").read_bytes():
            sizes = re.findall(r"(\w+):\s*(\d+) kB", (process / "smaps_rollup").read_text())
            return Counter({name: int(size) for name, size in sizes})
    return Counter()
