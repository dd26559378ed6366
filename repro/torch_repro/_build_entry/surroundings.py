"""Sets up the environment of a command that a target starts: its Python, compiler, libraries and caches."""

import atexit
import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch_repro._errors import CannotJudge
from torch_repro._location import TOOLCHAIN_PROGRAMS_VARIABLE
from torch_repro._store.files import scratch


def runfile(path: str) -> Path:
    # Buck2 has no runfiles, so its programs do without the library.
    import runfiles

    found = runfiles.Create()
    if not found or not (location := found.Rlocation(os.path.normpath(path), source_repo="")):
        raise CannotJudge(f"{path} is not among the runfiles: start this program with Bazel.")
    return Path(location)


def use_toolchain(*, pinned_compiler: bool) -> None:
    """Makes `python` and the C++ compiler the toolchain's, for every process that this one starts."""
    # Inductor keys its caches on the compiler's path, so every target has to spell it the same way.
    programs = Path(sys.executable).resolve().parent
    os.environ.pop("PYTHONHOME", None)
    os.environ["PATH"] = os.pathsep.join([str(programs), os.environ.get("PATH", os.defpath)])
    os.environ.update(PYTHONNOUSERSITE="1", PYTHONDONTWRITEBYTECODE="1")
    if pinned_compiler:
        os.environ.update(CC=str(programs / "gcc"), CXX=str(programs / "g++"))
        os.environ[TOOLCHAIN_PROGRAMS_VARIABLE] = str(programs)


def use_runner() -> None:
    """Makes `python` and `torchrun` the runner's, for every process that this one starts.

    Its launcher's PYTHONSAFEPATH is removed, as it would keep a program from importing the modules beside it.
    """
    os.environ.pop("PYTHONSAFEPATH", None)
    # The interpreter's own directory may have only `python3`, or the host's `python` beside it.
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    programs = stack.enter_context(scratch())
    for name, arguments in {"python": "", "python3": "", "torchrun": "-m torch.distributed.run"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    os.environ["PATH"] = os.pathsep.join(
        [str(programs), os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
    )


def use_libraries(roots: Sequence[Path], *, for_another_python: bool = False) -> None:
    """Adds the import roots of the user's libraries to sys.path and PYTHONPATH.

    They go last, so that a library which brings a torch of its own does not displace the toolchain's. Another Python
    gets the roots alone, as it could not load this one's standard library.
    """
    sys.path += map(str, roots)
    if roots:
        exported = map(str, roots) if for_another_python else filter(None, sys.path)
        os.environ["PYTHONPATH"] = os.pathsep.join(exported)


@contextlib.contextmanager
def private_caches(*, many_kernels: bool) -> Iterator[None]:
    """Gives an action or a test empty caches, so that no earlier compilation on this machine affects it."""
    with scratch() as directory:
        os.environ.update(dict.fromkeys(("HOME", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR"), str(directory)))
        # Precompiling the headers costs about four kernels, and then saves most of each.
        os.environ["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = str(int(many_kernels))
        yield
