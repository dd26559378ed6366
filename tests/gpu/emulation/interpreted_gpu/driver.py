"""Answers Triton's questions about the device, and sends each launch to the interpreter."""

import triton.backends.driver as interface
from triton.backends.compiler import GPUTarget

from interpreted_gpu import CAPABILITY, WARP_SIZE

# After the grid come a stream, a function, two sets of metadata and two hooks, which the interpreter has no use for.
_UNUSED_ARGUMENTS = 6


class _Device:
    def get_device_properties(self, index):
        return {"max_shared_mem": 227 * 1024}

    def load_binary(self, name, cubin, shared_bytes, index):
        module, function, registers, spills, most_threads = object(), object(), 32, 0, 1024
        return module, function, registers, spills, most_threads


class _Launcher:
    def __init__(self, source, metadata):
        self._kernel = source.fn

    def __call__(self, *arguments):
        # Triton imports this module before it has finished importing itself.
        from interpreted_gpu.interpreter import launch

        launch(self._kernel, arguments[:3], arguments[3 + _UNUSED_ARGUMENTS :])


class Driver(interface.DriverBase):
    launcher_cls = _Launcher
    utils = _Device()

    @classmethod
    def is_active(cls):
        return True

    def get_current_target(self):
        return GPUTarget("cpu", CAPABILITY, WARP_SIZE)

    def get_current_device(self):
        return 0

    def get_current_stream(self, index=None):
        return 0

    def get_active_torch_device(self):
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, name):
        return name

    def get_benchmarker(self):
        def run_once(kernel, *, quantiles, **options):
            """All configs take the same time, so that `triton.autotune` always chooses the first."""
            kernel()
            return [1.0 for _ in quantiles]

        return run_once
