"""Runs Bazel again with the program, startup options and flags that the user started it with."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._targets.workspace import BAZEL, Workspace
from torch_repro._targets.writer import RUNNER_VARIABLE

# `bazel run` tells its program nothing of its own command line, so a launcher such as tools/bazel does.
_PROGRAM_VARIABLE = "TORCH_REPRO_BAZEL"
_ARGUMENTS_VARIABLE = "TORCH_REPRO_BAZEL_ARGV"

_LOST_FLAGS = (
    "Bazel does not tell a program the flags of its `bazel run`, so the command below has only those of .bazelrc. "
    "To run it remotely, or with any other flag, pass that flag after `--`, as in --bazel-flag=--config=remote."
)

_RUN_ONLY_FLAGS = ("omit_run_args", "portable_paths", "run_env", "run_in_cwd", "script_path")
_OUTER_RUN_VARIABLES = (
    "RUNFILES_",
    "PYTHON_RUNFILES",
    "PYTHONPATH",
    "PYTHONSAFEPATH",
    "BUILD_WORK",
    RUNNER_VARIABLE,
)

# Taken before a toolchain is put on PATH, which would invalidate the user's cached actions.
_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(_OUTER_RUN_VARIABLES)
}


@dataclass(frozen=True)
class Client:
    workspace: Workspace
    startup: tuple[str, ...]
    flags: tuple[str, ...]
    # Whether this process is a `bazel run` whose own flags could not be found.
    may_lack_flags: bool = False

    @classmethod
    def around(cls, path: Path, extra_flags: Sequence[str] = ()) -> "Client":
        workspace = Workspace.around(path, BAZEL)
        if not workspace:
            raise ReproError(f"{path} is not in a Bazel workspace.")
        outer = _outer_command()
        program, *arguments = outer or [_find_program(workspace)]
        startup, flags = split_run_command(arguments)
        may_lack_flags = not outer and not extra_flags and "BUILD_WORKSPACE_DIRECTORY" in os.environ
        return cls(workspace, (program, *startup), (*flags, *extra_flags), may_lack_flags)

    def announce(self, verb: str, *arguments: str) -> None:
        """Prints a nested command, so that the user can see which flags it got."""
        if self.may_lack_flags:
            print(f"torch-repro: {_LOST_FLAGS}", file=sys.stderr)
        print(f"+ {shlex.join(self.command(verb, *arguments))}", file=sys.stderr, flush=True)

    def command(self, verb: str, *arguments: str) -> list[str]:
        return [*self.startup, verb, *self.flags, *arguments]

    @property
    def environment(self) -> dict[str, str]:
        return _ENVIRONMENT


def _outer_command() -> list[str]:
    if _PROGRAM_VARIABLE in os.environ:
        return [os.environ[_PROGRAM_VARIABLE], *json.loads(os.environ.get(_ARGUMENTS_VARIABLE, "[]"))]
    # Bazel's client has replaced itself with this process, but a bazelisk before 1.28 is still its parent.
    parent = Path("/proc", str(os.getppid()))
    try:
        words = os.fsdecode((parent / "cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []
    started_us = "run" in words and os.path.basename(words[0]).startswith("bazel")
    return [os.readlink(parent / "exe"), *words[1:]] if started_us else []


def _find_program(workspace: Workspace) -> str:
    for name in ("bazelisk", "bazel", str(workspace.root / "tools/bazel")):
        if found := shutil.which(name, path=_ENVIRONMENT.get("PATH")):
            return found
    raise ReproError(f"Neither bazelisk nor bazel is on PATH: set {_PROGRAM_VARIABLE} to Bazel's path.")


def split_run_command(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the startup options and the build flags among the arguments of `bazel ... run ...`."""
    if "run" not in arguments:
        return [], []
    start = arguments.index("run")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    groups: list[list[str]] = []
    has_target = False
    for word in arguments[start + 1 : end]:
        if word.startswith("-"):
            groups.append([word])
        elif groups and _may_take_value(groups[-1]):
            groups[-1].append(word)
        else:
            has_target = True
            groups.append([])
    if not has_target:
        # The target followed a flag that takes no value, and was mistaken for one.
        pairs = [group for group in groups if len(group) == 2]
        max(reversed(pairs), key=lambda pair: ":" in pair[1], default=[""]).pop()
    flags = [group for group in groups if group and not group[0].partition("=")[0].endswith(_RUN_ONLY_FLAGS)]
    return list(arguments[:start]), [word for group in flags for word in group]


def _may_take_value(group: list[str]) -> bool:
    return len(group) == 1 and "=" not in group[0] and not group[0].startswith("--no")
