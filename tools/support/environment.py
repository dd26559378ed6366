"""The virtual environment that the tests and benchmarks run in."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

from support.cache import ROOT, fingerprint, once

DEFAULT_TORCH = "2.13.0"
# The Triton that each torch's CUDA build comes with.
_TRITONS = {"2.11.0": "3.6.0", "2.13.0": "3.7.1"}
_REQUIREMENTS = ROOT / "third_party" / "dev.txt"


def environment_for(torch: str) -> dict[str, str]:
    """Variables under which `python` and `torch-repro` are this checkout's, with that torch."""
    key = f"{sys.version} {ROOT} {_REQUIREMENTS.read_text()} {(ROOT / 'pyproject.toml').read_text()}"
    venv = once(f"venv-{torch}-{fingerprint(key)}", lambda path: _install(path, torch))
    return os.environ | {"PATH": os.pathsep.join([str(venv / "bin"), os.environ["PATH"]])}


def write_bytecode() -> None:
    """Does for this checkout what pip does for an installed package, such as torch.

    Where PYTHONDONTWRITEBYTECODE is set, every command and every worker would otherwise compile the sources again.
    """
    compileall.compile_dir(ROOT / "repro" / "torch_repro", quiet=1)


def triton_for(torch: str) -> dict[str, str]:
    """The variable by which tests/gpu finds Triton. It is kept apart, as other tests must run without it."""
    if not (version := _TRITONS.get(torch)):
        return {}

    def install(path: Path) -> None:
        pip = ["python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run(
            [*pip, "--no-deps", "--target", path, f"triton=={version}"],
            env=environment_for(torch),
            check=True,
        )

    return {"TRITON_SITE": str(once(f"triton-{version}-{fingerprint(sys.version)}", install))}


def _install(venv: Path, torch: str) -> None:
    print(f"Installing torch {torch} and the test tools in {venv}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, f"torch=={torch}", "-r", _REQUIREMENTS, "-e", ROOT], check=True)
