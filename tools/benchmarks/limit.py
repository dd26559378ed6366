"""`minify` and `debug` beside the least that they could cost, which is one run that shows the bug."""

import argparse
import statistics
from collections.abc import Mapping
from typing import Any

from benchmarks import peer
from benchmarks.ours import cold_caches, minify_cold, script_seconds
from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run

Row = Mapping[str, Any]


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    bugs = [bug for bug in args.bugs or corpus.index if corpus.index[bug]["kind"] != "none"]
    if not (rows := print_table(filter(None, (_minify_row(corpus, bug) for bug in bugs)))):
        return
    median = statistics.median(row["ratio"] for row in rows)
    print(f"- The median of {len(rows)} minifications takes {median:.2f} times one run of its script\n")
    chosen = [row for row in rows if args.bugs or row["bug"] in peer.BUGS]
    print_table(filter(None, (_training_row(corpus, row["bug"], row["minify, s"]) for row in chosen)))
    print_table(_debug_row(corpus, row["bug"]) for row in chosen)


def _minify_row(corpus: Corpus, bug: str) -> Row | None:
    if not (repro := corpus.repro(bug)):
        return None
    place = corpus.work / bug / "limit"
    ours, script = minify_cold(repro.path, place), script_seconds(place / "minified", place)
    return {
        "bug": bug,
        "trials": ours.data["queries"],
        "minify, s": ours.seconds,
        "standalone.py, s": script,
        "ratio": ours.seconds / script,
    }


def _training_row(corpus: Corpus, bug: str, plain: float) -> Row | None:
    if not (paths := corpus.capture(bug, "--training")[1]):
        return None
    ours = minify_cold(paths[0], corpus.work / f"{bug}-training" / "limit")
    return {
        "bug": bug,
        "trials": ours.data["queries"],
        "with --training, s": ours.seconds,
        "without, s": plain,
        "ratio": ours.seconds / plain,
    }


def _debug_row(corpus: Corpus, bug: str) -> Row:
    place, program = emptied(corpus.work / bug / "debug"), corpus.program(bug)
    alone = run(program, place / "program.log", cold_caches(place))
    ours = run([*TORCH_REPRO, "debug", "--json", "--", *program], place / "debug.log", cold_caches(place))
    if not any("out" in analysis for analysis in ours.data.get("analyses", ())):
        raise SystemExit(f"debug analyzed nothing in {bug}:\n{ours.output}")
    return {
        "bug": bug,
        "debug, s": ours.seconds,
        "the program, s": alone.seconds,
        "ratio": ours.seconds / alone.seconds,
    }
