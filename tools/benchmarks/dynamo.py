"""Faults of Dynamo's own, each in its host: is it captured, how short does its script get, and is its line named?"""

import argparse
import shutil
import statistics
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run
from torch_repro._store.repro import Repro

_COLUMNS = ("reproduces", "lines", "script lines", "limit", "exits 10, then 0", "trials", "seconds")
_ANALYSIS_COLUMNS = ("line", "workarounds")
_MODELS = ("gpt2", "llama", "qwen2", "t5", "bart")
_SPARE_LINES = 20
Row = Mapping[str, Any]


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    """The corpus is copied, and the copy is removed before any repro is replayed."""
    original = Corpus(corpus.directory / "dynamo", corpus.work / "dynamo")
    names = args.dynamo_bugs or list(original.index)
    bugs = [name for name in names if original.index[name]["kind"] != "none"]
    copy = Corpus(original.work / "corpus", original.work)
    shutil.copytree(original.directory, copy.directory, dirs_exist_ok=True)
    controls = [(name, host) for name in names if name not in bugs for host in ("app", "llama")]
    with ThreadPoolExecutor(args.parallel) as pool:
        captured = list(pool.map(lambda bug: copy.capture(bug)[1], bugs))
        healthy = list(pool.map(lambda control: _control_row(copy, *control), controls))
        shutil.rmtree(copy.directory)
    rows = print_table(_row(original, bug, paths) for bug, paths in zip(bugs, captured, strict=True))
    _summarize(rows)
    print_table(healthy)
    if not args.dynamo_bugs:
        print_table(
            _model_row(original.work, model, task) for model in _MODELS for task in ("generate", "train")
        )


def _row(corpus: Corpus, bug: str, paths: list[Path]) -> Row:
    place = corpus.work / bug
    row = {"bug": bug, "repros": len(paths)} | dict.fromkeys((*_COLUMNS, *_ANALYSIS_COLUMNS))
    if not (path := next((path for path in paths if Repro.open(path).manifest.stage == "source"), None)):
        return row
    row["reproduces"] = run([*TORCH_REPRO, "run", path], place / "run.log").status == 10
    emptied(path / "minified")
    minify = run([*TORCH_REPRO, "minify", "--json", path], place / "minify.log")
    if not minify.data.get("complete"):
        return row
    script = path / "minified/standalone.py"
    statuses = [
        run([sys.executable, script], place / f"script{off}.log", {"TORCH_COMPILE_DISABLE": off}).status
        for off in (0, 1)
    ]
    analysis = run([*TORCH_REPRO, "analyze", "--json", path], place / "analyze.log").data
    return row | {
        "lines": minify.data["lines_before"],
        "script lines": len(script.read_text().splitlines()),
        "limit": corpus.index[bug]["trigger_lines"] + _SPARE_LINES,
        "exits 10, then 0": statuses == [10, 0],
        "trials": minify.data["queries"],
        "seconds": minify.seconds,
        "line": next((item["source"] for item in analysis.get("divergences", ())), None),
        "workarounds": len(analysis.get("workarounds", ())),
    }


def _summarize(rows: list[Row]) -> None:
    minified = [row for row in rows if row["seconds"]]
    short = [row for row in minified if row["script lines"] <= row["limit"] and row["exits 10, then 0"]]
    print(f"- {sum(bool(row['reproduces']) for row in rows)} of {len(rows)} reproduce without the corpus")
    print(f"- {len(short)} have a script within the limit that exits 10, and 0 without compiling")
    print(f"- {sum(row['bug'] in (row['line'] or '') for row in rows)} have a line of the bug's file named")
    print(f"- {sum(bool(row['workarounds']) for row in rows)} have a workaround")
    if minified:
        print(
            f"- The median minification takes {statistics.median(row['seconds'] for row in minified):.0f} s\n"
        )


def _counts(data: Mapping[str, Any]) -> Row:
    compared = sum(function["checked"] for function in data["functions"])
    return {"calls compared": compared, "skipped": len(data["skipped"]), "alarms": len(data["repros"])}


def _control_row(corpus: Corpus, control: str, host: str) -> Row:
    return {"control": control, "host": host, **_counts(corpus.capture(control, "--host", host)[0].data)}


def _model_row(work: Path, model: str, task: str) -> Row:
    program = [sys.executable, Path(__file__).with_name("dynamo_program.py"), model, task]
    done = run([*TORCH_REPRO, "capture", "--json", "--", *program], work / f"{model}-{task}" / "capture.log")
    return {"model": model, "task": task, "status": done.status, **_counts(done.data)}
