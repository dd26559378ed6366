"""Inductor's probe of which vector instructions the C++ compiler can use, and how a worker shortens it."""

import os
import platform
import subprocess
from typing import Any

import torch
from torch._inductor import config, cpu_vec_isa
from torch._inductor.cpp_builder import get_cpp_compiler
from torch._inductor.cpu_vec_isa import VecISA

from torch_repro._torch.compat.patch import patched

_probe_every_set = cpu_vec_isa.valid_vec_isa_list


def run() -> None:
    """Runs the probe, which builds a program for each set of instructions. Inductor remembers the answers."""
    cpu_vec_isa.valid_vec_isa_list()


def run_without_building() -> None:
    """Takes the processor's word for what it can do, so that it is enough that the compiler knows the flags."""
    if platform.machine() == "x86_64":
        with patched(VecISA, "check_build", _accepts_flags):
            _probe_every_set()


def shorten() -> None:
    """Spares the probe the builds that cannot change a kernel, for the rest of this process.

    The largest ask whether torch's vector headers build with flags that the compiler knows. Every kernel includes those
    headers, so the first one answers that, and a toolchain that cannot build a kernel gives no verdict. The small
    programs for optional instructions, such as AMX, decide what code is generated, so they are still built.
    """
    original = VecISA.check_build

    def check_build(isa: Any, code: str) -> bool:
        return _accepts_flags(isa, code) if code == VecISA._avx_code else bool(original(isa, code))

    if platform.machine() == "x86_64":
        VecISA.check_build = check_build
        cpu_vec_isa.valid_vec_isa_list = _sets_to_choose_from


def _sets_to_choose_from() -> Any:
    """Leaves the AVX-512 sets unprobed while the process is held to AVX2. Only `cpp.simdlen` could then choose one."""
    is_held = os.environ.get("ATEN_CPU_CAPABILITY") == "avx2" and config.cpp.simdlen is None
    if is_held and "avx2" in cpu_vec_isa.x86_isa_checker():
        # The truth value of a set is the probe's answer for it.
        avx2 = [isa for isa in cpu_vec_isa.supported_vec_isa_list if str(isa) == "avx2" and isa]
        return avx2 or _probe_every_set()
    return _probe_every_set()


def _accepts_flags(isa: Any, code: str) -> bool:
    command = [get_cpp_compiler(), *isa.build_arch_flags().split(), "-E", "-x", "c++", os.devnull]
    return not subprocess.run(command, capture_output=True).returncode


def lost_vector_instructions() -> bool:
    """Says whether the probe found no vector instructions on a processor that has them.

    When the C++ compiler fails during the probe, Inductor silently goes on without them.
    """
    probed = _probe_every_set.cache_info().currsize
    expected = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return bool(probed and expected and not _probe_every_set())
