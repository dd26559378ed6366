"""The rules of the layout can fail, and the tests have a folder for each package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.commands import TESTS

PACKAGE = TESTS.parent / "repro" / "torch_repro"

# A line that breaks a rule, by the file that it is added to, and what import-linter then names.
BREACHES = {
    "_store/files.py": ("import torch", "Only _torch imports torch BROKEN"),
    "_commands/run.py": ("from torch_repro._torch.case import load", "The driver stays out of _torch BROKEN"),
    "_search/search.py": (
        "from torch_repro._case import graph",
        "The driver's packages import one way BROKEN",
    ),
    "_capture/watched.py": ("from torch_repro._capture import collector", "in a circle BROKEN"),
    "_cli/terminal.py": ("import rich", "may lack it BROKEN"),
    "_torch/worker/state.py": ("from torch import _dynamo", "uses torch._dynamo"),
    "_torch/case/load.py": ("torch.fx._symbolic_trace.is_fx_tracing()", "uses torch.fx._symbolic_trace"),
}


def test_each_breach_of_the_layout_is_found(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "torch_repro", ignore=shutil.ignore_patterns("__pycache__"))
    for file, (line, _) in BREACHES.items():
        with (tmp_path / "torch_repro" / file).open("a") as source:
            source.write(f"{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=TESTS.parent, env=environment, capture_output=True, text=True)
    # Its lines are wrapped.
    printed = "".join(done.stdout.split())
    assert [says for _, says in BREACHES.values() if says.replace(" ", "") not in printed] == []


def test_each_package_has_a_folder_of_tests():
    packages = [path.parent.relative_to(PACKAGE) for path in PACKAGE.glob("_*/__init__.py")]
    # A folder named `torch` would hide the real one from the tests.
    folders = [str(package).removeprefix("_") for package in packages if package.name != "_torch"]
    folders += [path.parent.relative_to(PACKAGE) for path in PACKAGE.glob("_torch/*/__init__.py")]
    assert [folder for folder in folders if not any((TESTS / folder).rglob("test_*.py"))] == []
