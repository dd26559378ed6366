"""Makes `torch.cuda` behave as CUDA's documentation says, on a machine with no GPU. Tensors stay on the CPU.

- The driver reads CUDA_VISIBLE_DEVICES once, at the first question.
- A process cannot use CUDA if it was forked after that question found a GPU.
- A kernel's fault is raised by the next call that waits for the GPU, and by every one after it.
- Nothing may wait for the GPU while a CUDA graph is being recorded.
"""

import os
import types

import torch

ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"


class StandInCuda:
    def __init__(self):
        self.count = self.asked_in = self.started_in = None
        self.fault = ""
        self.waits = 0
        self.records_graph = False

    def functions(self):
        """Gives what replaces each function of `torch.cuda`."""
        card = types.SimpleNamespace(
            name="Stand-in", major=9, minor=0, multi_processor_count=132, gcnArchName=""
        )
        return {
            "is_available": lambda: self._device_count() > 0,
            "device_count": lambda: self._device_count(),
            "is_initialized": lambda: self.started_in == os.getpid(),
            "is_current_stream_capturing": lambda: self.records_graph,
            "current_device": lambda: self.start() or 0,
            "get_device_properties": lambda device=None: self.start() or card,
            "get_rng_state": lambda device=None: self.start() or torch.zeros(16, dtype=torch.uint8),
            "set_rng_state": lambda state, device=None: None,
            "synchronize": lambda device=None: self._wait(),
        }

    def install(self, setattr=setattr):
        for name, function in self.functions().items():
            setattr(torch.cuda, name, function)
        # A CUDA build would ask the real driver for this accelerator's stream.
        setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        return self

    def start(self):
        if self._device_count() and self.asked_in != os.getpid():
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        self.started_in = os.getpid()

    def _device_count(self):
        if self.count is None:
            self.count, self.asked_in = int(os.environ.get("CUDA_VISIBLE_DEVICES") != ""), os.getpid()
        return self.count

    def _wait(self):
        self.start()
        self.waits += 1
        if self.records_graph:
            raise torch.AcceleratorError("CUDA error: operation not permitted when stream is capturing")
        if self.fault:
            raise torch.AcceleratorError(self.fault)


def fault_silently():
    """Does what a kernel does that reads outside its memory: it returns, and the next wait raises."""
    cuda = StandInCuda()
    cuda.count, cuda.fault = 0, ILLEGAL_ACCESS
    cuda.install().start()


def faulting_on_many_rows(module, examples):
    """A backend whose kernel faults for an input of more than 4 rows."""

    def call(*arguments):
        if any(isinstance(item, torch.Tensor) and len(item) > 4 for item in arguments):
            fault_silently()
        return module(*arguments)

    return call


def faulting_on_sevens(module, examples):
    """A backend whose kernel faults for an input that holds a 7, and whose launch waits for it."""

    def call(x):
        if (x == 7).any():
            fault_silently()
            torch.cuda.synchronize()
        return module(x)

    return call
