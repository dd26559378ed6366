"""The graph compiles, and then the compiled code raises an exception that eager does not."""

from torch_repro._failures.error_kind import ErrorKind
from torch_repro._store.manifest import Signature

# The type in the signature of a GPU kernel's fault, such as an illegal memory access, whichever call raised it.
KERNEL_FAULT = "AcceleratorError"


class RunTimeError(ErrorKind):
    name = "runtime_error"
    title = "Run-time error"
    may_damage_process = True

    def is_same(self, ours: Signature, theirs: Signature) -> bool:
        # A stored repro may have the signature of the call that happened to raise a kernel's fault.
        for fault, other in ((ours, theirs), (theirs, ours)):
            if fault.type == KERNEL_FAULT and not fault.frames:
                return other.message.endswith(fault.message.removeprefix("CUDA error"))
        return super().is_same(ours, theirs)
