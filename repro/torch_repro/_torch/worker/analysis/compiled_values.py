"""Compiles a graph once, in a form that shows its intermediate values."""

from collections.abc import Callable, Sequence

import torch

from torch_repro._analyze import points as graph_points
from torch_repro._analyze.points import Point
from torch_repro._case.case import Case
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import settings
from torch_repro._torch.worker.stages import Compilation

# A fused kernel writes all its values before the first is recorded. So it may have only as many as fit these bytes,
# though never so few that little is fused.
_MOST_FUSED_BYTES, _FEWEST_FUSED_VALUES = 512 << 20, 8

_receivers: list[Callable[[int, torch.Tensor], None]] = []


@torch.library.custom_op("torch_repro::record_value", mutates_args=())
def _record_value(token: torch.Tensor, value: torch.Tensor, index: int) -> torch.Tensor:
    _receivers[-1](index, value)
    return token.clone()


_record_value.register_fake(lambda token, value, index: torch.empty_like(token))


class CompiledValues:
    def __init__(self, case: Case, blobs: Blobs, points: Sequence[Point]) -> None:
        self._points = points
        self._names: dict[Point, str] = {}
        if sum(point.nbytes for point in points) > graph_points.MOST_RETURNED_BYTES:
            observed = graph_points.with_recorders(case, points)
        else:
            observed, self._names = graph_points.with_extra_outputs(case, points)
        fitting = _MOST_FUSED_BYTES // max([1, *(point.nbytes for point in points)])
        with settings.fusing_at_most(max(fitting, _FEWEST_FUSED_VALUES)):
            self._compilation = Compilation(Loaded(observed, blobs))

    def run(self, visit: Callable[[Point, torch.Tensor], None]) -> None:
        """Runs the compiled graph, and calls `visit` with the value at each point. It must copy what it keeps."""
        _receivers.append(lambda index, value: visit(self._points[index], value))
        try:
            values = {effect.name: value for effect, value in self._compilation.run().items()}
        finally:
            _receivers.pop()
        for point, name in self._names.items():
            visit(point, values[name])
