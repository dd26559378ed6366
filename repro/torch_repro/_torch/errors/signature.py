"""Turns an exception into a failure with its signature. The user's program and its replay both use this."""

import os
import re
import sysconfig
import traceback
from collections.abc import Sequence

import torch

from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds.runtime_error import KERNEL_FAULT
from torch_repro._failures.phases import COMPILE, RUN
from torch_repro._location import PACKAGE
from torch_repro._store.manifest import KindName, Signature
from torch_repro._torch.compat import errors, evidence, gpu
from torch_repro._torch.errors import printed

_SITE = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep
_TORCH = _SITE + "torch" + os.sep
_OURS = PACKAGE + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_SIGNATURE_FRAMES = 3
_SHOWN_FRAMES = 6


def failure_of(error: BaseException, phase: str, kernels: Sequence[evidence.Kernel] = ()) -> Failure:
    cause = errors.chain(error)[-1]
    if fault := gpu.kernel_fault(cause):
        return _kernel_fault(fault)
    phase = COMPILE if errors.came_from_compiling(error) else phase
    name, message, stack = _read(cause)
    frames = [frame for file, function in stack if (frame := _frame_name(file, function))]
    signature = Signature(phase, name, messages.gist(message), tuple(frames[::-1][:_SIGNATURE_FRAMES]))
    if phase == COMPILE:
        suspects = tuple(evidence.suspects(error, list(kernels)))
    else:
        calls = "".join(traceback.format_tb(cause.__traceback__))
        suspects = messages.running_kernel(calls, {kernel.name: kernel.nodes for kernel in kernels})
    first_line = messages.first_line(message)
    summary = f"{signature.type}: {first_line}" if first_line else signature.type
    kind: KindName = "compile_error" if phase == COMPILE else "runtime_error"
    groups = (suspects,) if suspects else ()
    return Failure(kind, signature, summary, _detail(cause, summary), groups, message=first_line)


def _kernel_fault(fault: str) -> Failure:
    """A GPU raises a kernel's fault at some later call, so the type, phase and frames of that error say nothing."""
    summary = f"{KERNEL_FAULT}: CUDA error: {fault}"
    signature = Signature(RUN, KERNEL_FAULT, messages.gist(f"CUDA error: {fault}"))
    return Failure("runtime_error", signature, summary, summary, message=fault)


def _read(cause: BaseException) -> printed.Printed:
    """Reads an error alike, whether it was raised in this process or in Inductor's pool of compilers."""
    if text := errors.traceback_from_pool(cause):
        error = printed.last_error(text)
    else:
        frames = [(frame.f_code.co_filename, frame.f_code.co_name) for frame in errors.frames(cause)]
        error = printed.Printed(type(cause).__name__, _message(cause), frames)
    if printed.starts_with_triton_source(error.message):
        return error._replace(
            message=printed.triton_reason(text or "".join(traceback.format_exception(cause)))
        )
    return error


def is_users(file: str) -> bool:
    if file.startswith("<ipython-input-"):
        return True
    standard = file.startswith(_STDLIB) and "-packages" not in file
    return not (standard or file.startswith(("<", _TORCH, _OURS)) or re.search(r"/[a-z0-9]{52}\.", file))


def _message(cause: BaseException) -> str:
    if (output := errors.compiler_output(cause)) is None:
        return str(cause)
    found = re.search(r"error: (.*?)(; did you mean.*)?$", output, re.MULTILINE)
    return re.sub("[\u2018\u2019]", "'", found[1]) if found else output


def _frame_name(file: str, function: str) -> str | None:
    if file.startswith(_TORCH):
        relative = file.removeprefix(_SITE)
        return None if errors.is_plumbing(relative) else f"{relative}:{function}"
    # The user's code may be copied into repro.py, so its file name is left out.
    return function if is_users(file) else None


def _detail(cause: BaseException, summary: str) -> str:
    stack = [
        entry for entry in traceback.extract_tb(cause.__traceback__) if entry.filename.startswith(_TORCH)
    ]
    lines = [
        f'  File "{entry.filename.removeprefix(_SITE)}", line {entry.lineno}, in {entry.name}\n    {entry.line}'
        for entry in stack[-_SHOWN_FRAMES:]
    ]
    return "\n".join([*lines, summary])
