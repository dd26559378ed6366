"""Lists the releases of torch that pip's index has, and installs one in a cache, apart from the user's own torch."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from torch_repro._errors import CannotJudge, ReproError
from torch_repro._store.files import publish, scratch

# What a CUDA build takes with its libraries. A CPU build takes under 1 GB.
MOST_GIGABYTES = 6


def cache_directory() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "torch-repro" / "releases" / sys.implementation.cache_tag


def public_version(version: str) -> str:
    """Drops the name of the build, as in 2.13.0+cpu. Which build is installed is up to the index."""
    return version.partition("+")[0]


def available_releases() -> list[str]:
    """Lists them oldest first, nightlies included."""
    done = _pip("index", "versions", "--pre", "torch")
    found = re.search(r"^Available versions: (.+)", done.stdout, re.MULTILINE)
    if not found:
        raise CannotJudge(f"pip could not list the releases of torch: {_reason(done)}")
    return list(dict.fromkeys(map(public_version, reversed(found[1].strip().split(", ")))))


def is_installed(release: str) -> bool:
    return (cache_directory() / release).is_dir()


def install(release: str) -> Path:
    """Returns the directory that holds this release and the packages that it needs."""
    directory = cache_directory() / release
    if not is_installed(release):
        with scratch(directory.parent) as staging:
            # Python compiles the few files that it imports, which is quicker than pip's compiling all.
            flags = ("--only-binary=:all:", "--no-compile", f"--target={staging / release}")
            if (done := _pip("install", *flags, f"torch=={release}")).returncode:
                raise CannotJudge(f"pip could not install torch {release}: {_reason(done)}")
            publish(staging / release, directory)
    return directory


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    if importlib.util.find_spec("pip"):
        pip = [sys.executable, "-m", "pip"]
    elif program := shutil.which("pip3"):
        # A Bazel toolchain has no pip of its own, and nor has an environment that uv made.
        pip = [program, "--python", sys.executable]
    else:
        raise ReproError(
            f"Releases of torch are installed with pip, and neither {sys.executable} nor PATH has it."
        )
    command = [*pip, "--disable-pip-version-check", "--no-input", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def _reason(done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.strip().splitlines() or [f"it exited with {done.returncode}."]
    return next((line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")), lines[-1])
