"""Finds the kernel that Triton's compiler fails on, when a case is compiled."""

from torch_repro._case.serialized import SerializedCase
from torch_repro._report.tasks import TritonCompilation
from torch_repro._torch.compat import process, triton_compiler
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.stages import Compilation
from torch_repro._torch.worker.tracker import tracker


def failing_compilation(serialized: SerializedCase) -> TritonCompilation | None:
    loaded = state.load(serialized)
    last: list[TritonCompilation | None] = [None]

    def unfinished(compilation: TritonCompilation | None) -> None:
        last[0] = compilation
        # The compiler may crash or hang.
        tracker.fall_back_on(compilation)

    with state.configured(loaded), machine.tolerating_errors(), triton_compiler.watching(unfinished):
        # A backward graph is compiled when it first runs.
        Compilation(loaded).run()
    process.reset_compiler()
    return last[0]
