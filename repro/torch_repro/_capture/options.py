"""What a capture is asked to do."""

import math
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._failures.costs import DEFAULT_MAX_RATIO, Limit
from torch_repro._failures.kinds import COST_KINDS

STAGES = ("auto", "dynamo", "aot", "aoti")


@dataclass(frozen=True)
class CaptureOptions:
    """The options of one capture.

    `shapes` is how many input shapes of each graph are checked. The calls whose numbers are in `calls` or
    `failed_before`, or are multiples of `every`, are checked as well. With `defer`, the replays wait for the program's
    end. None leaves that choice to the capture.

    With `performance`, costs are measured too. `max_ratio` and the floors say when one is too high, and None gives the
    default.

    `is_replayed_next` says that the caller replays each repro, so a slow replay is not repeated to see if it is flaky.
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
    performance: bool = False
    max_ratio: float | None = None
    floor_ms: float | None = None
    floor_mb: float | None = None
    floor_compile_seconds: float | None = None
    is_replayed_next: bool = False

    @property
    def limits(self) -> tuple[Limit, ...]:
        floors = {
            "slow": self.floor_ms and self.floor_ms / 1000,
            "memory": self.floor_mb and self.floor_mb * 1e6,
            "slow_compile": self.floor_compile_seconds,
        }
        return tuple(
            Limit(name, self.max_ratio or DEFAULT_MAX_RATIO, floors[name] or kind.default_floor)
            for name, kind in COST_KINDS.items()
        )

    def __post_init__(self) -> None:
        for name, least in {"max_ratio": 1, "floor_ms": 0, "floor_mb": 0, "floor_compile_seconds": 0}.items():
            flag, value = f"--{name.replace('_', '-')}", getattr(self, name)
            if value is not None and not self.performance:
                raise ReproError(f"{flag} has no effect without --performance: add that, or leave it out.")
            if value is not None and not least < value < math.inf:
                raise ReproError(f"{flag} must be a number above {least}, not {value:g}.")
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
