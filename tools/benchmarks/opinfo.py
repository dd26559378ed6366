"""torch's own samples of every operator under capture. Each repro is a bug of torch's, or a false alarm of ours."""

import argparse
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.running import TORCH_REPRO, Corpus, emptied, print_table, run
from torch_repro._store.repro import Repro, find_repros

_PROGRAM = (sys.executable, "-B", Path(__file__).with_name("opinfo_program.py"))
_DTYPES = ("float32", "bfloat16")
_IN_A_PROCESS = 72


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    work = corpus.work / "opinfo"
    names = args.ops or run(_PROGRAM, work / "entries.log").data["entries"]
    shares = [names[start : start + _IN_A_PROCESS] for start in range(0, len(names), _IN_A_PROCESS)]
    jobs = [
        (dtype, share, work / f"{dtype}-{share[0]}-{len(share)}") for share in shares for dtype in _DTYPES
    ]
    with ThreadPoolExecutor(args.parallel) as pool:
        logs = list(pool.map(lambda job: _capture(*job), jobs))
    print_table(row for dtype, _, place in jobs for row in _findings(dtype, place))
    print_table(
        {"dtype": dtype, "skipped": skip["reason"]}
        for (dtype, _, _), log in zip(jobs, logs, strict=True)
        for skip in log[-1]["skipped"]
    )
    entries = [entry for log in logs for entry in log]
    ran, raised = sum(len(e.get("ran", ())) for e in entries), [e["raised"] for e in entries if "raised" in e]
    print(f"- {ran} samples of {len(names)} entries ran, and {len(raised)} raised: {', '.join(raised)}")
    print(
        f"- {sum(log[-1]['graphs'] for log in logs)} graphs, {sum(log[-1]['checked'] for log in logs)} calls checked"
    )
    print(f"- {len(jobs) - sum('finished' in entry for entry in entries)} processes ended early")


def _capture(dtype: str, names: list[str], place: Path) -> list[dict[str, Any]]:
    """What the program said of each graph, and then the capture's account."""
    log, done = place / "capture.log", place / "done"
    if not done.exists():
        emptied(place)
        run([*TORCH_REPRO, "capture", "--json", "--", *_PROGRAM, dtype, *names], log)
        done.touch()
    return [json.loads(line) for line in log.read_text().splitlines() if line.startswith('{"')]


def _findings(dtype: str, place: Path) -> Iterator[dict[str, object]]:
    for manifest in (Repro.open(path).manifest for path in find_repros(place / "repros")):
        functions = [name for cause in manifest.signature.causes for name in cause.functions]
        yield {
            "dtype": dtype,
            "kind": manifest.kind,
            "entries": ", ".join(
                dict.fromkeys(name.rpartition(":")[2].removeprefix("op_") for name in functions)
            ),
            "verified": manifest.verified,
            "summary": manifest.summary,
        }
