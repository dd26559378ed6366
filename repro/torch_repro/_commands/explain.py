"""Runs a program, and says what Dynamo made of it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_repro._capture.explanation import DIRECTORY_VARIABLE, Explanation, read_explanation
from torch_repro._capture.program import Program, shell_status
from torch_repro._capture.startup_hooks import StartupHook, with_startup_hooks
from torch_repro._store.files import scratch


@dataclass(frozen=True)
class Watch:
    directory: Path

    @property
    def startup_hooks(self) -> list[StartupHook]:
        return [StartupHook("explain", {DIRECTORY_VARIABLE: str(self.directory)})]

    def explanation(self) -> Explanation:
        return read_explanation(self.directory)


@contextlib.contextmanager
def explaining() -> Iterator[Watch]:
    """For a program that is run inside the block, with the watch's riders."""
    with scratch() as directory:
        yield Watch(directory)


def explain(command: Sequence[str]) -> tuple[Explanation, int]:
    """With the program's status."""
    with explaining() as watch:
        status = Program(command, with_startup_hooks(watch.directory, watch.startup_hooks, os.environ)).wait()
        return watch.explanation(), shell_status(status)
