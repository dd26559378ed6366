"""Every program of a corpus: does its capture reproduce, and how small does it get?"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run
from torch_repro._replay.stored import failure_of
from torch_repro._store.repro import Repro

_COLUMNS = ("bug", "kind", "reproduces", "ops", "ops after", "trigger", "verdicts", "same failure", "blobs")
_SCRIPT_COLUMNS = ("script lines", "exits 10, then 0")
_HOSTS = ("none", "encoder", "gpt2", "bert", "llama", "resnet")
Row = Mapping[str, Any]


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    names = args.bugs or list(corpus.index)
    bugs = [name for name in names if corpus.index[name]["kind"] != "none"]
    controls = [(name, host) for name in names if name not in bugs for host in _HOSTS]
    with ThreadPoolExecutor(args.parallel) as pool:
        rows = print_table(pool.map(lambda bug: _row(corpus, bug), bugs))
        _summarize([row for row in rows if row["reproduces"] != "skipped"])
        print_table(pool.map(lambda control: _control_row(corpus, *control), controls))


def _row(corpus: Corpus, bug: str) -> Row:
    entry, place = corpus.index[bug], corpus.work / bug
    row = dict.fromkeys((*_COLUMNS, *_SCRIPT_COLUMNS)) | {"bug": bug, "kind": entry["kind"]}
    if not (repro := corpus.repro(bug)):
        fails_here = run(corpus.program(bug, "--check"), place / "plain.log").status
        return row | {"reproduces": False if fails_here else "skipped"}
    row["reproduces"] = run([*TORCH_REPRO, "run", repro.path], place / "run.log").status == 10
    emptied(repro.path / "minified")
    result = run([*TORCH_REPRO, "minify", "--json", repro.path], place / "minify.log").data
    if not result.get("complete"):
        return row
    minified = Repro.open(repro.path / "minified")
    script = minified.path / "standalone.py"
    statuses = [
        run(
            [sys.executable, script], place / f"script{disabled}.log", {"TORCH_COMPILE_DISABLE": disabled}
        ).status
        for disabled in (0, 1)
    ]
    return row | {
        "ops": result["ops_before"],
        "ops after": result["ops_after"],
        "trigger": entry["trigger_ops"],
        "verdicts": result["queries"],
        "same failure": failure_of(repro.manifest).recurs_in(failure_of(minified.manifest)),
        "blobs": len(minified.manifest.blobs),
        "script lines": _formatted_lines(script),
        "exits 10, then 0": statuses == [10, 0],
    }


def _formatted_lines(script: Path) -> int:
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "-"]
    return subprocess.run(command, input=script.read_bytes(), capture_output=True, check=True).stdout.count(
        b"\n"
    )


def _summarize(rows: Sequence[Row]) -> None:
    claims: dict[str, Callable[[Row], bool]] = {
        "have the captured failure": lambda row: row["same failure"],
        "have at most trigger + 1 operations": lambda row: row["ops after"] <= row["trigger"] + 1,
        "have at most 2 x trigger + 2": lambda row: row["ops after"] <= 2 * row["trigger"] + 2,
        "have no blobs": lambda row: not row["blobs"],
        "have a script under 40 lines": lambda row: row["script lines"] < 40,
        "have a script that exits 10, and 0 without compiling": lambda row: row["exits 10, then 0"],
    }
    if rows:
        print(
            f"- {sum(row['reproduces'] for row in rows)} of {len(rows)} captures reproduce after being moved"
        )
        for claim, holds in claims.items():
            print(
                f"- {sum(bool(row['ops after'] and holds(row)) for row in rows)} of {len(rows)} results {claim}"
            )
        print()


def _control_row(corpus: Corpus, control: str, host: str) -> Row:
    captured, repros = corpus.capture(control, "--host", host)
    counts = {key: captured.data[key] for key in ("graphs", "checked")}
    return {
        "control": control,
        "host": host,
        **counts,
        "skipped": len(captured.data["skipped"]),
        "alarms": len(repros),
    }
