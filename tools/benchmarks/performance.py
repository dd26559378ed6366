"""Graphs that are right and cost too much, each in its host: captured, minified, and won back by a workaround?"""

import argparse
import sys
from collections.abc import Mapping
from typing import Any

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run
from torch_repro._case.case import operations
from torch_repro._replay.stored import case_of
from torch_repro._store.repro import Repro

_COLUMNS = (
    "ratio",
    "ops",
    "ops after",
    "trigger",
    "own lines",
    "exits 10, then 0",
    "seconds",
    "line",
    "gain",
)


def corpus_of(corpus: Corpus) -> Corpus:
    return Corpus(corpus.directory / "performance", corpus.work / "performance")


def bugs_of(corpus: Corpus, args: argparse.Namespace) -> list[str]:
    return [name for name in args.performance_bugs or corpus.index if corpus.index[name]["kind"] != "none"]


def repros_of(corpus: Corpus, bug: str) -> list[Repro]:
    """Those of the bug's kind come first."""
    repros = map(Repro.open, corpus.capture(bug, flags=["--performance"])[1])
    return sorted(repros, key=lambda repro: repro.manifest.kind != corpus.index[bug]["kind"])


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    corpus = corpus_of(corpus)
    rows = print_table(_row(corpus, bug) for bug in bugs_of(corpus, args))
    small = [row for row in rows if row["own lines"] and row["ops after"] <= row["trigger"] + 2]
    print(f"- {sum(bool(row['ratio']) for row in rows)} of {len(rows)} are captured with their kind")
    print(
        f"- {sum(row['exits 10, then 0'] for row in small)} are on the trigger's own lines, have at most trigger + 2 "
        "operations, and have a script that exits 10, and 0 without compiling"
    )
    print(
        f"- {sum((row['gain'] or 0) >= 50 for row in rows)} have a workaround that wins back half of the loss"
    )


def _row(corpus: Corpus, bug: str) -> Mapping[str, Any]:
    entry, place, repros = corpus.index[bug], corpus.work / bug, repros_of(corpus, bug)
    row = {"bug": bug, "kinds": " ".join(repro.manifest.kind for repro in repros)} | dict.fromkeys(_COLUMNS)
    if not repros or (repro := repros[0]).manifest.kind != entry["kind"] or not (cost := repro.manifest.cost):
        return row
    row |= {"ratio": cost.compiled / cost.baseline, "trigger": entry["trigger_ops"]}
    emptied(repro.path / "minified")
    minify = run([*TORCH_REPRO, "minify", "--json", repro.path], place / "minify.log")
    if not minify.data.get("complete"):
        return row
    minified = Repro.open(repro.path / "minified")
    sources = [node.source for function in case_of(minified).functions for node in operations(function)]
    script = [sys.executable, minified.path / "standalone.py"]
    statuses = [
        run(script, place / f"script{off}.log", {"TORCH_COMPILE_DISABLE": off}).status for off in (0, 1)
    ]
    analysis = run(
        [*TORCH_REPRO, "analyze", "--json", "--max-workarounds=1", repro.path], place / "analyze.log"
    ).data
    return row | {
        "ops": minify.data["ops_before"],
        "ops after": minify.data["ops_after"],
        "own lines": all(source.rpartition(":")[0].endswith(f"{bug}.py") for source in sources),
        "exits 10, then 0": statuses == [10, 0],
        "seconds": minify.seconds,
        "line": next((item["source"] for item in analysis.get("divergences", ())), None),
        "gain": next((round(100 * item["gain"]) for item in analysis.get("workarounds", ())), None),
    }
