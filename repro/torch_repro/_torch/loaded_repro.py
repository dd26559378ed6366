"""The object that `torch_repro.load` returns."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_repro._case.edit import on_device
from torch_repro._commands.run import run
from torch_repro._errors import CannotJudge, DoesNotFail, ReproError
from torch_repro._progress import Progress
from torch_repro._replay import stored
from torch_repro._store.repro import Repro

if TYPE_CHECKING:
    import torch

    from torch_repro._report.analysis.notebook import AnalysisReport
    from torch_repro._torch.case.load import Loaded


def _say(note: str) -> None:
    print(f"torch-repro: {note}", file=sys.stderr)


class LoadedRepro:
    """A repro that has been read and validated. Calling any of its methods executes the repro's code."""

    def __init__(self, repro: Repro | Path, device: str | None = None) -> None:
        self._repro = Repro.open(repro) if isinstance(repro, Path) else repro
        has_graph = self._repro.manifest.stage != "source"
        self._size = (stored.case_of if has_graph else stored.source_case_of)(self._repro).size_in_words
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
        values = (loaded := self._loaded()).inputs()
        return [values[name] for name in loaded.case.graph.params]

    def run(self) -> str:
        """Replays the repro in a fresh process, and returns the verdict that `torch-repro run` would give."""
        return run(self._repro, device=self._device).value

    def minify(self) -> "LoadedRepro":
        """Shrinks the repro as `torch-repro minify` does, and returns the result. An up-to-date one is reused."""
        from torch_repro._commands.minify import MinifyOptions, minify

        result = self._repro.fresh_minified()
        if not (result and result.manifest.minified and result.manifest.minified.complete):
            result = minify(self._repro, MinifyOptions(), Progress(_say)).repro
        return LoadedRepro(result)

    def analyze(self) -> "AnalysisReport":
        """Analyzes the repro as `torch-repro analyze` does. A notebook shows the result as its page."""
        from torch_repro._commands.analyze import AnalyzeOptions, analyze
        from torch_repro._report.analysis.notebook import AnalysisReport

        if not (result := analyze(self._repro, AnalyzeOptions(), Progress(_say))):
            raise DoesNotFail(f"{self.path} passes, so there is nothing to analyze.")
        return AnalysisReport(*result)

    def __repr__(self) -> str:
        return f"<{self.kind} repro of {self._size}, at {self.path}>"

    def _loaded(self) -> "Loaded":
        from torch_repro._torch.case.load import Loaded
        from torch_repro._torch.compat import gpu

        case = stored.case_of(self._repro)
        case = on_device(case, self._device) if self._device else case
        if case.device.startswith("cuda") and not gpu.is_available():
            raise CannotJudge(f"{self.path} needs a GPU, and torch finds none here.")
        sys.path += [root for root in map(str, self._repro.import_roots) if root not in sys.path]
        try:
            return Loaded(case, self._repro.blobs)
        except ImportError as error:
            raise ReproError(f"An import in {self.path} failed: {error}.") from error
