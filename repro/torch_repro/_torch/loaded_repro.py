"""What `torch_repro.load` gives."""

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
    """A repro that has been read and checked. `graph`, `inputs` and `run` run its code."""

    def __init__(self, repro: Repro | Path, device: str | None = None) -> None:
        self._repro = Repro.open(repro) if isinstance(repro, Path) else repro
        self._case = stored.case_of(self._repro)
        self._case, self._device = on_device(self._case, device) if device else self._case, device
        self.path: Path = self._repro.path
        self.kind: str = self._repro.manifest.kind
        self.stage: str = self._repro.manifest.stage

    def graph(self) -> "torch.fx.GraphModule":
        """The graph, not compiled."""
        loaded = self._loaded()
        return loaded.module(loaded.inputs())

    def inputs(self) -> list[Any]:
        """Fresh arguments for the graph."""
        values = self._loaded().inputs()
        return [values[name] for name in self._case.graph.params]

    def run(self) -> str:
        """The verdict of a replay in a fresh process, as `torch-repro run` gives it."""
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
            raise ReproError(f"{self.path} imports what cannot be loaded: {error}.") from error
