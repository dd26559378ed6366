"""Programs from conda-forge."""

import subprocess
import sys
from pathlib import Path

from support.cache import ROOT, once


def install(name: str, *specs: str) -> Path:
    """The prefix that holds `specs`."""

    def create(prefix: Path) -> None:
        print(f"Installing {', '.join(specs)} into {prefix}", file=sys.stderr)
        command = [sys.executable, "-I", ROOT / "repro/private/conda_forge.py", f"--prefix={prefix}", *specs]
        if status := subprocess.call(command, stdout=subprocess.DEVNULL):
            sys.exit(status)

    return once(name, create)
