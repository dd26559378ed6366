"""Runs commands, times them, and prints tables."""

import ast
import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_repro._store.repro import Repro

TORCH_REPRO = (sys.executable, "-m", "torch_repro")
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Run:
    """`status` is None if it was stopped at its limit."""

    status: int | None
    seconds: float
    output: str

    @property
    def data(self) -> dict[str, Any]:
        """The last JSON object that it printed."""
        return next((json.loads(line) for line in reversed(self.output.splitlines()) if line[:2] == '{"'), {})


def run(
    command: Sequence[object],
    log: Path,
    variables: Mapping[str, object] | None = None,
    *,
    limit: float = float("inf"),
    watch: Callable[[float], None] = lambda seconds: None,
) -> Run:
    """In the directory of `log`. `watch` is called often, with the time so far."""
    log.parent.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
    start = time.monotonic()
    with log.open("w") as sink:
        child = subprocess.Popen(
            list(map(str, command)),
            cwd=log.parent,
            env=environment,
            stdout=sink,
            stderr=sink,
            process_group=0,
        )
    try:
        while child.poll() is None and time.monotonic() - start < limit:
            time.sleep(_POLL_SECONDS)
            watch(time.monotonic() - start)
        return Run(child.poll(), time.monotonic() - start, log.read_text(errors="replace"))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def emptied(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


@dataclass(frozen=True)
class Corpus:
    directory: Path
    work: Path

    @property
    def index(self) -> dict[str, dict[str, Any]]:
        return json.loads((self.directory / "index.json").read_text())

    def program(self, bug: str, *arguments: str) -> list[object]:
        return [sys.executable, "-B", self.directory / "program.py", bug, *arguments]

    def declared(self, bug: str, name: str) -> Any:
        """A constant of the bug's file."""
        source = (self.directory / "bugs" / f"{bug}.py").read_text()
        return ast.literal_eval(re.findall(rf"^{name} = (.*)", source, re.MULTILINE)[0])

    def capture(self, bug: str, *arguments: str, flags: Sequence[str] = ()) -> tuple[Run, list[Path]]:
        """The repros are moved once they are written."""
        place = self.work / "-".join([bug, *(argument.strip("-") for argument in (*arguments, *flags))])
        log, moved = place / "capture.log", place / "moved"
        if not moved.exists():
            run([*TORCH_REPRO, "capture", "--json", *flags, "--", *self.program(bug, *arguments)], log)
            (place / "repros").rename(moved) if (place / "repros").exists() else moved.mkdir()
        return Run(None, 0, log.read_text()), sorted(path.parent for path in moved.glob("*/repro.yaml"))

    def repro(self, bug: str) -> Repro | None:
        """The captured repro that has the bug's kind."""
        repros = map(Repro.open, self.capture(bug)[1])
        return next((repro for repro in repros if repro.manifest.kind == self.index[bug]["kind"]), None)


def print_table(rows: Iterable[Mapping[str, object]]) -> list[Mapping[str, Any]]:
    """In Markdown, each row as it comes."""
    printed: list[Mapping[str, Any]] = []
    for row in rows:
        if not printed:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(_cell, row.values()))} |", flush=True)
        printed.append(row)
    print()
    return printed


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"torch {importlib.metadata.version('torch')}, cores: {cores}, {model[1] if model else ''}"
