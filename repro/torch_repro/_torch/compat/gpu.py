"""All that is particular to a CUDA device: its context, faults, generator, allocator and graphs.

Without a GPU, or before CUDA has started, each function here does nothing and starts nothing.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import torch

from torch_repro._store.manifest import State
from torch_repro._torch.compat.patch import patched

# CUDA's words for the errors of a running kernel. Each is sticky: every later call in the process fails with it too.
_KERNEL_FAULT = re.compile(
    "an illegal memory access was encountered|an illegal instruction was encountered|misaligned address"
    "|device-side assert triggered|unspecified launch failure|hardware stack error|invalid program counter"
    "|operation not supported on global/shared address space"
)
_FROM_CUDA = re.compile(r"CUDA (driver )?error|Triton Error \[CUDA\]")

# What CUDA, torch and Triton say when the machine is at fault, and what that means.
_MACHINE_FAULTS = {
    r"(CUDA (driver )?error|\[CUDA\]): out of memory|CU(BLAS|DNN|SPARSE|SOLVER)_STATUS_ALLOC_FAILED"
    r"|CUFFT_ALLOC_FAILED|_DEVICE_ALLOCATION_FAILED": "The GPU ran out of memory",
    r"Found no NVIDIA driver|no CUDA-capable device is detected|No CUDA GPUs are available"
    r"|Could not find an active GPU backend|\b0 active drivers": "There is no GPU, or no driver for it",
    r"NVIDIA driver on your system is too old|CUDA driver version is insufficient|unsupported display driver"
    r"|forward compatibility was attempted|compiled with an unsupported toolchain"
    r"|no kernel image is available": "The GPU or its driver does not suit this build of torch",
    r"uncorrectable (ECC|NVLink) error|CUDA unknown error|CUDA error: unknown error|system not yet initialized"
    r"|CUDA driver initialization failed|CUDA error: initialization error": "The GPU or its driver has failed",
    r"is/are busy or unavailable|devices are busy or unavailable": "Another process has the GPU to itself",
    r"Cannot re-initialize CUDA in forked": "The process was forked after CUDA had started",
    r"libcuda\.so cannot found|libcuda\.so\.1: cannot open": "Triton finds no libcuda. Name its directory in "
    "TRITON_LIBCUDA_PATH",
    r"Failed to find C compiler": "Triton finds no C compiler for its launcher. Install gcc, or name one in CC",
    r"CUDA_HOME environment variable is not set": "AOTInductor finds no CUDA toolkit. Name it in CUDA_HOME",
}

# The bytes that glibc leaves in new memory under `allocator.patterned_memory`.
_PATTERN = 0x44


def hide() -> None:
    """Keeps this process from starting CUDA, which torch does in every compilation if it sees a GPU.

    A process that has started it cannot be forked, and holds some of the GPU's memory.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The variable comes too late if a `sitecustomize` has already asked the driver.
    if torch.cuda.is_available():
        torch.cuda.is_available = lambda: False


def is_available() -> bool:
    return torch.cuda.is_available()


def has_started() -> bool:
    return bool(torch.cuda.is_initialized())


def name_and_capability(device: str) -> tuple[str, str]:
    properties = torch.cuda.get_device_properties(device)
    return properties.name, f"{properties.major}.{properties.minor}"


def is_recording_graph() -> bool:
    """Whether the program is recording a CUDA graph. Kernels then do not run, and waiting for one is an error."""
    try:
        return has_started() and torch.cuda.is_current_stream_capturing()
    except RuntimeError:
        # A kernel has faulted, which the next wait reports.
        return False


def synchronize(device: torch.device | None = None) -> None:
    """Waits for the GPU, so that a kernel's fault is raised here and not by some later call."""
    if has_started() and not is_recording_graph():
        torch.cuda.synchronize(device)


def kernel_fault(error: BaseException) -> str | None:
    """Returns CUDA's words for the kernel's fault that led to `error`, or None if no kernel has faulted.

    The fault is raised by whichever call comes next, and a library such as cuBLAS reports it as an error of its own.
    """
    return _fault_in(error) or (lost_context() if "_STATUS_" in str(error) else None)


def lost_context() -> str | None:
    """Returns CUDA's words for the kernel's fault that has made the GPU unusable for this process, or None."""
    try:
        synchronize()
    except RuntimeError as error:
        return _fault_in(error) or str(error).partition("\n")[0]
    return None


def _fault_in(error: BaseException) -> str | None:
    found = _FROM_CUDA.search(str(error)) and _KERNEL_FAULT.search(str(error))
    return found[0] if found else None


def machine_fault(text: str) -> tuple[str, str] | None:
    """Returns what is wrong with the machine, and the line of an error's text that says so, or None."""
    for pattern, meaning in _MACHINE_FAULTS.items():
        if found := re.search(rf"({pattern}).*", text):
            return meaning, text[text.rfind("\n", 0, found.start()) + 1 : found.end()]
    return None


def generator_state(device: torch.device | None = None) -> torch.Tensor | None:
    return torch.cuda.get_rng_state(device or "cuda") if has_started() else None


def set_generator_state(state: torch.Tensor) -> None:
    torch.cuda.set_rng_state(state)


@contextlib.contextmanager
def patterned_memory() -> Iterator[None]:
    """Fills each buffer that Inductor's generated code allocates with a fixed byte.

    The caching allocator hands back old values, so a kernel that reads what it never wrote would be right or wrong
    by what the process ran before. Generated code looks the allocator up when it is loaded.
    """
    guards: Any = torch._C._dynamo.guards
    allocate = guards._empty_strided_cuda

    def allocate_filled(*arguments: Any) -> Any:
        buffer = allocate(*arguments)
        buffer.new_empty(0, dtype=torch.uint8).set_(buffer.untyped_storage()).fill_(_PATTERN)
        return buffer

    with patched(guards, "_empty_strided_cuda", allocate_filled):
        yield


def start_cuda_graph_step() -> None:
    """Lets the next call reuse the memory of the last one's outputs, as a new training step does."""
    torch.compiler.cudagraph_mark_step_begin()


def may_use_tf32(state: State, ops: set[str]) -> bool:
    """Says whether float32 products may be rounded to TF32 on a GPU, in a graph with these operators."""
    flags = state.flags
    if state.env.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    in_matmuls = (
        flags.get("matmul_precision", "highest") != "highest"
        or flags.get("cuda.matmul.fp32_precision") == "tf32"
        or state.env.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
    )
    # cuDNN uses it by default, and so does `tl.dot` in a user's kernel.
    newer = [
        flags[name] for name in ("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision") if name in flags
    ]
    in_cudnn = "tf32" in newer if newer else flags.get("cudnn.allow_tf32", True)
    uses_cudnn = any(re.search(r"conv(\d|_t|olution)|rnn|lstm|gru", op) for op in ops)
    return in_matmuls or (in_cudnn and uses_cudnn) or any(op.startswith("triton_kernel") for op in ops)
