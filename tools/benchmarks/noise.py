"""Does a busy machine turn a cost's verdict? Each measurement is repeated, every other time beside a busy process."""

import argparse
import collections
import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping

from benchmarks.performance import bugs_of, corpus_of, repros_of
from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run

_RUNS = 20


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    corpus = corpus_of(corpus)
    print_table(_gate_row(corpus, bug) for bug in bugs_of(corpus, args))
    controls = [
        name for name in args.performance_bugs or corpus.index if corpus.index[name]["kind"] == "none"
    ]
    print_table(_control_row(corpus, control) for control in controls)


@contextlib.contextmanager
def _beside_busy_process(attempt: int) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", f"while {attempt % 2}: pass"]) as busy:
        try:
            yield
        finally:
            busy.kill()


def _gate_row(corpus: Corpus, bug: str) -> Mapping[str, object]:
    path, place = repros_of(corpus, bug)[0].path, corpus.work / bug
    if not (path / "minified").exists():
        run([*TORCH_REPRO, "minify", path], place / "minify.log")
    verdicts: collections.Counter[str] = collections.Counter()
    for attempt in range(_RUNS):
        with _beside_busy_process(attempt):
            done = run([*TORCH_REPRO, "gate", "--json", path / "minified"], place / f"gate{attempt}.log")
        verdicts.update(done.data["verdicts"].values())
    return {"bug": bug} | {name: verdicts[name] for name in ("reproduced", "passed", "different", "unjudged")}


def _control_row(corpus: Corpus, control: str) -> Mapping[str, object]:
    captures = []
    for attempt in range(_RUNS):
        command = [
            *TORCH_REPRO,
            "capture",
            "--json",
            "--performance",
            "--no-accuracy",
            "--",
            *corpus.program(control),
        ]
        with _beside_busy_process(attempt):
            captures.append(run(command, emptied(corpus.work / f"{control}{attempt}") / "capture.log").data)
    return {
        "control": control,
        "measured": sum(bool(data["costs"]) for data in captures),
        "with a repro": sum(bool(data["repros"]) for data in captures),
        "with a skip": sum(bool(data["skipped"]) for data in captures),
    }
