"""The worker tasks of `analyze`. `_torch/worker/handlers.py` has the function for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch_repro._analyze.findings import ValueComparison
from torch_repro._case.case import Case
from torch_repro._failures.verdict import Observation
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import CaseTask


@dataclass(frozen=True)
class ReplayAblated(CaseTask[Observation]):
    """Runs `code`, which switches off a part of the compiler, and then replays the case.

    What the compiler does is written to the file `log`, so that it outlives a crash.
    """

    options: ReplayOptions
    code: str
    log: Path

    def spoils_worker(self, result: Observation) -> bool:
        return bool(self.code) or result.outcome != "passed"


@dataclass(frozen=True)
class CompareValues(CaseTask[ValueComparison | str]):
    """Compares the graph's intermediate values between compiled, eager and float64 runs.

    `minified_cases` tell which values have to stay unobserved. The result is an error's text if the graph raises
    once it has the extra outputs.
    """

    minified_cases: Sequence[Case]


class WrongEffect(NamedTuple):
    """An output, a written input or a gradient that is wrong. `relative_error` may be infinite."""

    name: str
    is_gradient: bool
    description: str
    relative_error: float


@dataclass(frozen=True)
class FindWrongEffect(CaseTask[WrongEffect | None]):
    """Gives the first wrong effect of a compiled run in which no intermediate value is observed."""
