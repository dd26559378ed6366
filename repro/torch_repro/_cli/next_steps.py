"""Suggests the commands to run on a new repro."""

import shlex
from pathlib import Path

from torch_repro._cli.terminal import shown
from torch_repro._targets import next_commands


def next_steps(path: Path) -> list[str]:
    direct = [shlex.join(["torch-repro", verb, shown(path)]) for verb in ("minify", "analyze")]
    return ["", shown(path), "Next:", *(f"  {command}" for command in next_commands(path) or direct)]
