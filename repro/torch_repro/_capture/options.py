"""What a capture is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError

STAGES = ("auto", "dynamo", "aot", "aoti")


@dataclass(frozen=True)
class CaptureOptions:
    """The options of one capture.

    `shapes` is how many input shapes of each graph are checked. The calls whose numbers are in `calls` or
    `failed_before`, or are multiples of `every`, are checked as well. With `defer`, the replays wait for the program's
    end. None leaves that choice to the capture.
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
    every: int | None = None
    watch_nan: bool = False
    defer: bool | None = None

    def __post_init__(self) -> None:
        if self.every is not None and self.every < 1:
            raise ReproError(f"`every` must be 1 or more, not {self.every}.")
        if self.watch_nan and not self.accuracy:
            raise ReproError("--watch-nan compares results with eager's, so it cannot go with --no-accuracy.")
        if self.defer and self.stop_after_first:
            raise ReproError(
                "--defer finds nothing before the program ends, so it cannot go with --stop-after-first."
            )
        if self.stage not in STAGES:
            raise ReproError(f"The stage must be one of {', '.join(STAGES)}, not {self.stage!r}.")
