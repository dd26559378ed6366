"""A corpus's programs as training jobs, under checkpointing, dropout, bfloat16 and a dynamic size."""

import argparse
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run
from torch_repro._case.case import operations
from torch_repro._replay.stored import case_of, failure_of
from torch_repro._store.repro import Repro

_COLUMNS = (
    "repros",
    "skipped",
    "kind",
    "ops",
    "ops after",
    "trigger",
    "own lines",
    "same failure",
    "exits 10",
)


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    with ThreadPoolExecutor(args.parallel) as pool:
        rows = print_table(pool.map(lambda bug: _row(corpus, bug), args.bugs or corpus.index))
    controls = [row for row in rows if corpus.index[row["bug"]]["kind"] == "none"]
    failing = [row for row in rows if row["repros"] and row not in controls]
    small = [row for row in failing if row["own lines"] and row["ops after"] <= row["trigger"] + 2]
    print(
        f"- {sum(row['repros'] + row['skipped'] for row in controls)} repros or skips in {len(controls)} controls"
    )
    print(f"- {len(failing)} of {len(rows) - len(controls)} bugs give a repro")
    print(f"- {sum(bool(row['same failure']) for row in failing)} results have the captured failure")
    print(
        f"- {sum(row['exits 10'] for row in small)} are on the trigger's own lines, "
        "have at most trigger + 2 operations, and have a script that exits 10"
    )


def _row(corpus: Corpus, bug: str) -> Mapping[str, Any]:
    entry, place = corpus.index[bug], corpus.work / f"{bug}-training"
    captured, paths = corpus.capture(bug, "--training")
    row = {
        "bug": bug,
        **dict.fromkeys(_COLUMNS),
        "repros": len(paths),
        "skipped": len(captured.data["skipped"]),
    }
    if not paths:
        return row
    repro = min(map(Repro.open, paths), key=lambda repro: repro.manifest.kind != entry["kind"])
    row |= {"kind": repro.manifest.kind, "trigger": entry["trigger_ops"]}
    emptied(repro.path / "minified")
    result = run([*TORCH_REPRO, "minify", "--json", repro.path], place / "minify.log").data
    if not result.get("complete"):
        return row
    minified = Repro.open(repro.path / "minified")
    sources = [node.source for function in case_of(minified).functions for node in operations(function)]
    return row | {
        "ops": result["ops_before"],
        "ops after": result["ops_after"],
        "own lines": all(source.rpartition(":")[0].endswith(f"{bug}.py") for source in sources),
        "same failure": failure_of(repro.manifest).recurs_in(failure_of(minified.manifest)),
        "exits 10": run([sys.executable, minified.path / "standalone.py"], place / "script.log").status == 10,
    }
