"""What a capture is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError

STAGES = ("auto", "dynamo", "aot", "aoti")


@dataclass(frozen=True)
class CaptureOptions:
    """The options of one capture.

    `shapes` is how many input shapes of each graph are checked. The calls whose numbers are in `calls` or
    `failed_before` are checked as well.
    """

    out: Path = Path("repros")
    stage: str = "auto"
    accuracy: bool = True
    strict_accuracy: bool = False
    backward: bool = True
    shapes: int = 8
    calls: range = range(0)
    failed_before: frozenset[int] = frozenset()
    timeout: float | None = None
    stop_after_first: bool = False
    build_system: str | None = None

    def __post_init__(self) -> None:
        if self.stage not in STAGES:
            raise ReproError(f"The stage must be one of {', '.join(STAGES)}, not {self.stage!r}.")
