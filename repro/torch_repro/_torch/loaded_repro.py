"""The object that `torch_repro.load` returns."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_repro._case.edit import on_device
from torch_repro._commands.run import run
from torch_repro._errors import CannotJudge, ReproError
from torch_repro._replay import stored
from torch_repro._store.repro import Repro

if TYPE_CHECKING:
    import torch

    from torch_repro._torch.case.load import Loaded


class LoadedRepro:
    """A repro that has been read and validated. Calling `graph`, `inputs` or `run` executes the repro's code."""

    def __init__(self, repro: Repro | Path, device: str | None = None) -> None:
        self._repro = Repro.open(repro) if isinstance(repro, Path) else repro
        case = stored.case_of(self._repro)
        self._case = on_device(case, device) if device else case
        self._device = device
        self.path: Path = self._repro.path
        self.kind: str = self._repro.manifest.kind
        self.stage: str = self._repro.manifest.stage

    def graph(self) -> "torch.fx.GraphModule":
        """Returns the repro's graph, uncompiled."""
        loaded = self._loaded()
        return loaded.module(loaded.inputs())

    def inputs(self) -> list[Any]:
        """Returns fresh arguments for the graph."""
        values = self._loaded().inputs()
        return [values[name] for name in self._case.graph.params]

    def run(self) -> str:
        """Replays the repro in a fresh process, and returns the verdict that `torch-repro run` would give."""
        return run(self._repro, device=self._device).value

    def _loaded(self) -> "Loaded":
        import torch

        from torch_repro._torch.case.load import Loaded

        if self._case.device.startswith("cuda") and not torch.cuda.is_available():
            raise CannotJudge(f"{self.path} needs a GPU, and torch finds none here.")
        sys.path += [root for root in map(str, self._repro.import_roots) if root not in sys.path]
        try:
            return Loaded(self._case, self._repro.blobs)
        except ImportError as error:
            raise ReproError(f"An import in {self.path} failed: {error}.") from error
