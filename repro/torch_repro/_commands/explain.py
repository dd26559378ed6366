"""Runs a program, and reports the graphs, graph breaks and recompiles that Dynamo made of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from torch_repro._capture.explanation import DIRECTORY_VARIABLE, Explanation, read_explanation
from torch_repro._capture.program import Program, shell_status
from torch_repro._capture.startup_hooks import StartupHook, with_startup_hooks
from torch_repro._store.files import scratch


def explain_hook(directory: Path) -> StartupHook:
    """Returns the hook that makes a program record in `directory` what Dynamo does, for `read_explanation`."""
    return StartupHook("explain", {DIRECTORY_VARIABLE: str(directory)})


def explain(command: Sequence[str]) -> tuple[Explanation, int]:
    """Runs `command`, and returns the explanation and the program's exit status."""
    with scratch() as directory:
        status = Program(command, with_startup_hooks(directory, [explain_hook(directory)], os.environ)).wait()
        return read_explanation(directory), shell_status(status)
