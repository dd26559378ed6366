"""Prepares a process for compiling, and describes its toolchain and hardware."""

import contextlib
import importlib.metadata
import os
import pkgutil
import platform
import sys
import threading
import uuid

import torch

from torch_repro._store.manifest import Hardware, Toolchain
from torch_repro._torch.compat import gpu, settings

_STARTING_THREADS = torch.get_num_threads()


def toolchain() -> Toolchain:
    cudnn = torch.backends.cudnn.version() if gpu.has_started() else None
    try:
        triton = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        triton = ""
    python = ".".join(platform.python_version_tuple()[:2])
    return Toolchain(str(torch.__version__), python, torch.version.cuda or "", str(cudnn or ""), triton)


def hardware(device: str) -> Hardware:
    isa = torch.backends.cpu.get_cpu_capability().lower()
    if not device.startswith("cuda"):
        return Hardware(device.partition(":")[0], isa)
    return Hardware("cuda", isa, *gpu.name_and_capability(device))


def import_compiler() -> None:
    import torch._inductor.compile_fx  # noqa: F401

    # FX's interpreter makes a progress bar, whose lock all forks would share: one that is killed would keep it.
    if bars := sys.modules.get("tqdm"):
        bars.tqdm.set_lock(threading.RLock())
        bars.tqdm.monitor_interval = 0


def import_lazy_modules() -> None:
    """Imports what most compilations import on their way. Each fork would spend a third of a second on it."""
    import sympy
    import torch.export._trace  # noqa: F401

    sympy.simplify(sympy.Symbol("index") // 2)


def import_patterns() -> None:
    """Imports the patterns that torch ships already traced. They are plain data, which no setting changes."""
    from torch._inductor.fx_passes import serialized_patterns

    for module in pkgutil.iter_modules(serialized_patterns.__path__, f"{serialized_patterns.__name__}."):
        importlib.import_module(module.name)


def prepare_for_kernels() -> None:
    """Does what every first build repeats and no graph has a part in: a hash of torch, the headers and imports.

    It compiles no graph, so Inductor's tables of patterns are still made under the settings of the first one.
    """
    from torch._inductor import codecache
    from torch._inductor.codegen.common import init_backend_registration

    codecache.torch_key()
    init_backend_registration()
    # The kernel itself would be built only once it is loaded.
    codecache.CppPythonBindingsCodeCache.load_pybinding_async([], 'extern "C" void kernel() {}')


def warm_up(*, build: bool) -> None:
    """Does the work that every first compilation repeats: imports, pattern tables and, with `build`, headers.

    It runs no kernel, since a forked child hangs if its parent has run an OpenMP region.
    """
    from torch_repro._torch.compat import backends, probe

    torch.set_num_threads(1)
    backends.look_up("inductor")
    probe.run_without_building()
    with (
        contextlib.suppress(backends.StoppedBeforeBuild),
        backends.stopping_after_headers() if build else backends.stopping_before_build(),
    ):
        _compile_addition(1)


def warm_up_dynamo() -> None:
    """Does the work that Dynamo's first trace in a process repeats, such as building its tables. It runs no kernel."""
    torch.compile(lambda x: x.view(-1), backend="eager")(torch.empty(1))
    reset_compiler()


def warm_up_gpu() -> None:
    """Starts CUDA, and builds one Triton kernel with its launcher. The process cannot be forked afterwards."""
    _compile_addition(1, "cuda")


def build_a_new_kernel(device: str) -> None:
    """Builds and loads a kernel that no cache has. Raises if the toolchain cannot."""
    _compile_addition(float(uuid.uuid4().int % 10**12), device)


def compile_sine(device: str) -> None:
    """Compiles the smallest graph that needs a kernel. Compile times are measured in units of this."""
    from torch._inductor.compile_fx import compile_fx

    compile_fx(torch.fx.symbolic_trace(lambda x: (x.sin(),)), [torch.ones(64, device=device)])


def _compile_addition(constant: float, device: str = "cpu") -> None:
    from torch._inductor.compile_fx import compile_fx

    def sample(x: torch.Tensor) -> tuple[torch.Tensor]:
        return (x + constant,)

    with settings.settings(settings.NO_GRAPH_CACHES), torch.no_grad():
        compile_fx(torch.fx.symbolic_trace(sample), [torch.zeros(2, device=device)])


def as_newly_started(*, compiling: bool) -> None:
    """Undoes what makes a worker differ from `python script.py`. Without `compiling`, also disables Dynamo."""
    torch.set_num_threads(_STARTING_THREADS)
    if not compiling:
        os.environ["TORCH_COMPILE_DISABLE"] = "1"
        torch._dynamo.config.disable = True


def reset_compiler() -> None:
    torch._dynamo.reset()
