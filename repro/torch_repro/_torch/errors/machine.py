"""Tells faults of the machine or its toolchain from compiler bugs. Such a fault counts as neither a bug nor a pass."""

import contextlib
import errno
import os
import re
import signal
import subprocess
from collections.abc import Iterator

import torch

from torch_repro._errors import CannotJudge, MachineFault
from torch_repro._failures import messages
from torch_repro._logs import log
from torch_repro._torch.compat import errors, gpu

_EXHAUSTED = (errno.ENOSPC, errno.ENOMEM, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.EAGAIN)
_UNUSABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE)
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGXCPU, signal.SIGXFSZ)

# How the operating system, the allocator and GCC's driver report such a fault inside another error's text.
_FAULT_TEXT = re.compile(
    "|".join(
        [
            *(rf"\b{os.strerror(number)}\b" for number in (*_EXHAUSTED, *_UNUSABLE)),
            r"can't allocate memory|std::bad_alloc|memory exhausted|out of memory allocating|can't start new thread",
            r"(Killed|Terminated|Interrupt|Hangup|limit exceeded)( signal terminated| \(program)",
        ]
    )
)
_UNLOADABLE = re.compile(
    r"(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found|file too short|invalid ELF|failed to map segment"
)
# What a working C++ compiler or linker prints about wrong code.
_DIAGNOSTIC = re.compile(r"\berror\b|undefined reference", re.IGNORECASE)


def machine_fault(error: BaseException) -> str | None:
    """Returns a sentence that says what is wrong with the machine, or None if `error` does not come from that."""
    # The wrappers of a C++ error only repeat its text, with the thousands of warnings that torch's headers give.
    cause = errors.chain(error)[-1]
    causes = errors.causes(error if errors.compiler_output(cause) is None else cause)
    return next(filter(None, map(_fault, causes)), None)


def fault_of_machine_or_gpu(error: BaseException) -> str | None:
    """As `machine_fault`, for an error in a step of our own. No such step can go on once a kernel has faulted."""
    if fault := machine_fault(error):
        return fault
    lost = gpu.lost_context()
    return lost and f"A kernel's fault left the GPU unusable before the results were compared: {lost}."


def _fault(error: BaseException) -> str | None:
    if isinstance(error, CannotJudge):
        return str(error)
    if errors.lacks_compiler(error):
        return "Inductor finds no C++ compiler: install g++, or name one in CXX."
    output = errors.compiler_output(error)
    text = str(error) if output is None else output
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return f"The machine ran out of memory: {messages.error_line(error)}"
    if on_gpu := gpu.machine_fault(text):
        return f"{on_gpu[0]}: {messages.first_line(on_gpu[1])}"
    if found := _FAULT_TEXT.search(text):
        line = next(line for line in text.splitlines() if found[0] in line)
        return f"The machine ran out of memory or disk, or refused access: {messages.first_line(line)}"
    if isinstance(error, ImportError | OSError) and _UNLOADABLE.search(text):
        return f"The toolchain or Inductor's cache is broken: {messages.error_line(error)}"
    killed = isinstance(error, subprocess.CalledProcessError) and abs(error.returncode) % 128 in _KILLS
    if killed or (output is not None and not _DIAGNOSTIC.search(output)):
        return "The C++ compiler was killed, or failed without reporting an error in the code."
    return None


@contextlib.contextmanager
def tolerating_errors() -> Iterator[None]:
    """Suppresses the errors of an optional step, except that a fault of the machine raises MachineFault."""
    try:
        yield
    except Exception as error:
        if fault := fault_of_machine_or_gpu(error):
            raise MachineFault(fault) from None
        log.debug("Going on without an optional step.", exc_info=True)
