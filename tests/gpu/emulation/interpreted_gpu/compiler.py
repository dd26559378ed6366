"""Compiles for an H100 whatever is asked for the CPU."""

import dataclasses

# Triton takes the one backend class among a module's names, so NVIDIA's is not imported by name.
import triton.backends.nvidia.compiler as nvidia

from interpreted_gpu import CAPABILITY


class Backend(nvidia.CUDABackend):
    def __init__(self, target):
        # Inductor gives a CPU no architecture.
        super().__init__(dataclasses.replace(target, arch=CAPABILITY))

    @staticmethod
    def supports_target(target):
        return target.backend == "cpu"
