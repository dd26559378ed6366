"""Timed runs of torch-repro and of the scripts that it writes, each with an empty kernel cache."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.running import TORCH_REPRO, emptied, run


@dataclass(frozen=True)
class Minification:
    """`to_size` is when its progress first showed the result's number of operations."""

    seconds: float
    to_size: float
    data: dict[str, Any]


def minify_cold(repro: Path, place: Path) -> Minification:
    log, reached = emptied(place) / "minify.log", dict[int, float]()

    def watch(seconds: float) -> None:
        for ops in re.findall(r": ([\d,]+) operation", log.read_text()):
            reached.setdefault(int(ops.replace(",", "")), seconds)

    command = [*TORCH_REPRO, "minify", "--json", repro, "--out", place / "minified"]
    done = run(command, log, cold_caches(place), watch=watch)
    if not done.data.get("complete"):
        raise SystemExit(f"minify failed on {repro}:\n{done.output}")
    return Minification(done.seconds, reached[done.data["ops_after"]], done.data)


def script_seconds(minified: Path, place: Path) -> float:
    """One run of a result's standalone.py. Nothing that shows the bug in a new process can cost much less."""
    done = run([sys.executable, minified / "standalone.py"], place / "script.log", cold_caches(place))
    if done.status != 10:
        raise SystemExit(f"The script in {minified} does not show its bug:\n{done.output}")
    return done.seconds


def cold_caches(place: Path) -> dict[str, object]:
    """No kernel is built. torch keeps its precompiled headers elsewhere, so both tools find those."""
    return {"TORCHINDUCTOR_CACHE_DIR": emptied(place / "cache")}
