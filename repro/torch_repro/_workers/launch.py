"""Builds the command line and the environment of a worker process."""

import contextlib
import ctypes
import glob
import importlib.util
import json
import os
import re
import signal
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from torch_repro._errors import CannotJudge
from torch_repro._location import PACKAGE
from torch_repro._store.manifest import RECORDED_VARIABLES

# A repro's state says how to compile, so the shell that replays it must not.
_COMPILER_VARIABLES = re.compile(
    r"TORCH(INDUCTOR|DYNAMO|_COMPILE|_LOGS|_TRACE|_REPRO_CAPTURE)|ATEN_CPU_CAPABILITY"
)
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS")

PRELOADED_VARIABLE = "TORCH_REPRO_PRELOADED"
FAILED_BUILDS_VARIABLE = "TORCH_REPRO_FAILED_BUILDS"

_PR_SET_PDEATHSIG = 1
_ISAS = {"default": set(), "avx2": {"avx2", "fma"}, "avx512": {"avx512f", "avx512vl", "avx512bw", "avx512dq"}}

# The package is loaded by its file, as its directory may hold another Python's torch. Under capture, start-up
# has imported some of it by another path.
_BOOTSTRAP = """
import importlib.util, json, sys
package, sys.path[:] = sys.argv.pop(1), json.loads(sys.argv.pop(1))
for name in [name for name in sys.modules if name.startswith("torch_repro.")]:
    del sys.modules[name]
spec = importlib.util.spec_from_file_location("torch_repro", package)
sys.modules["torch_repro"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["torch_repro"])
importlib.import_module(sys.argv.pop(1)).main()
"""


@dataclass(frozen=True)
class Launch:
    executable: str = sys.executable
    path: tuple[str, ...] = field(default_factory=lambda: tuple(map(os.path.abspath, sys.path)))
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    isa: str = ""
    # Libraries that a worker imports before it forks, so that each task does not.
    preloaded: tuple[str, ...] = ()
    # The allocator and the threads are left as a user's program has them.
    for_timing: bool = False
    # Where workers share the C++ compiler's errors, so that a kernel that does not build is tried once.
    failed_builds: Path | None = None

    @classmethod
    def importing_from(cls, roots: Iterable[Path], isa: str) -> "Launch":
        return cls(path=(*cls().path, *map(str, roots)), isa=isa)

    def command(self, module: str, *arguments: object) -> list[str]:
        """Gives the command line that runs the `main` of one of our modules."""
        return [
            self.executable,
            "-P",
            "-c",
            _BOOTSTRAP,
            f"{PACKAGE}/__init__.py",
            json.dumps(self.path),
            module,
            *map(str, arguments),
        ]

    def variables(self, gpu: str | None = None) -> dict[str, str]:
        kept = {
            name: value
            for name, value in self.environment.items()
            if name in _CACHE_VARIABLES or not (_COMPILER_VARIABLES.match(name) or name in RECORDED_VARIABLES)
        }
        # A fork hangs if its parent has used Inductor's pool of compilers.
        kept |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "PYTHONHASHSEED": "0"}
        if not self.for_timing:
            # With huge pages, an operation on a large tensor takes a third of the time.
            kept.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
            # The threads of all workers outnumber the cores, and one that spins holds up another.
            kept.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        kept[PRELOADED_VARIABLE] = " ".join(self.preloaded)
        kept[FAILED_BUILDS_VARIABLE] = str(self.failed_builds or "")
        if self.isa in machine_isas()[:-1]:
            kept["ATEN_CPU_CAPABILITY"] = self.isa
        return kept if gpu is None else kept | {"CUDA_VISIBLE_DEVICES": gpu}

    def gpus(self) -> list[str]:
        visible = self.environment.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return [str(index) for index in range(len(glob.glob("/dev/nvidia[0-9]*")))]
        return [gpu.strip() for gpu in visible.split(",") if gpu.strip()]


def machine_isas() -> list[str]:
    """Lists the vector instruction sets that this processor has, the widest last."""
    try:
        found = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        return []
    return [isa for isa, needed in _ISAS.items() if found and needed <= set(found[1].split())]


def die_with_parent(parent: int, how: int = signal.SIGKILL) -> None:
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how)
    if os.getppid() != parent:
        os._exit(1)


def installed_torch() -> str:
    """Reads `torch.__version__` without importing torch, which takes seconds."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        raise CannotJudge(
            f"{sys.executable} has no torch. Install it there or, under Bazel, add it to the runner's deps."
        )
    text = Path(spec.origin).with_name("version.py").read_text()
    return str(re.findall(r"__version__ = ['\"](.+?)['\"]", text)[0])
