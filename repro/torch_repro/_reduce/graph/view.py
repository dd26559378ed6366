"""What a pass sees of a graph."""

import functools
from dataclasses import dataclass

from torch_repro._case.case import Case
from torch_repro._case.trace import Trace
from torch_repro._reduce.graph.oracle import GraphOracle
from torch_repro._search.passes import PassCannotRun


@dataclass
class GraphView:
    """A case, with the facts about it that take a worker to find. Each is found when a pass first asks for it."""

    case: Case
    oracle: GraphOracle

    @functools.cached_property
    def _trace(self) -> Trace | None:
        return self.oracle.trace(self.case)

    @property
    def trace(self) -> Trace:
        """The values of an eager run. Raises PassCannotRun if the case fails in eager."""
        if self._trace is None:
            raise PassCannotRun
        return self._trace

    @functools.cached_property
    def aten_cases(self) -> list[Case]:
        """The ATen graphs that the case is compiled through."""
        return self.oracle.aten_cases(self.case)

    def of(self, case: Case) -> "GraphView":
        """Returns a view of another case, such as this one with its regions inlined."""
        return self if case is self.case else GraphView(case, self.oracle)
