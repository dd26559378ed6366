"""Runs the product as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from torch_repro._store.repro import Repro

TESTS = Path(__file__).parents[1]
HAS_GPU = any(Path("/dev").glob("nvidia[0-9]*"))


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def data(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def repros(self):
        return [Repro.open(Path(path)) for path in self.data["repros"]]

    @property
    def reasons(self):
        return [skip["reason"] for skip in self.data["skipped"]]


def environment(**variables):
    """One in which `support` can be imported."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in variables.items()}


def python(*arguments, cwd=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True)
    return Finished(done.returncode, done.stdout, done.stderr)


def torch_repro(command, *arguments, cwd=None, **variables):
    return python("-m", "torch_repro", command, "--json", *arguments, cwd=cwd, **variables)


def capture(out, *program, flags=(), **variables):
    """`program` is what follows `python`."""
    return torch_repro("capture", "--out", out, *flags, "--", sys.executable, *program, **variables)
