"""What a replay saw, and what that says of a recorded failure."""

from dataclasses import dataclass
from typing import Literal

from torch_repro._errors import Exit, MachineFault
from torch_repro._failures.costs import Measurement
from torch_repro._failures.failure import Failure
from torch_repro._store.manifest import Hardware, Toolchain

Value = Literal["reproduced", "passed", "different", "invalid", "unjudged"]

_STATUSES: dict[Value, Exit] = {
    "reproduced": Exit.FAILED,
    "passed": Exit.OK,
    "different": Exit.DIFFERENT,
    "invalid": Exit.UNJUDGED,
    "unjudged": Exit.UNJUDGED,
}


@dataclass(frozen=True)
class Observation:
    """What one replay saw, before it is compared with a recorded failure.

    The outcome `unloadable` is a case whose code or names cannot be imported, or that cannot be traced as Dynamo would
    have. `broken` is a fault of the machine. `noisy` is a timing that gave no clear answer.

    `program_failure` is set when the outputs that the program got are wrong, though the replay's are right.
    """

    outcome: Literal["passed", "failed", "invalid", "unloadable", "broken", "noisy"]
    failure: Failure | None = None
    detail: str = ""
    notes: tuple[str, ...] = ()
    toolchain: Toolchain | None = None
    hardware: Hardware | None = None
    program_failure: Failure | None = None
    measurements: tuple[Measurement, ...] = ()

    def unless_broken(self) -> "Observation":
        """Gives itself, or raises MachineFault if the machine spoiled the run."""
        if self.outcome == "broken":
            raise MachineFault(self.detail)
        return self


@dataclass(frozen=True)
class Verdict:
    value: Value
    observation: Observation
    detail: str = ""
    only_signal_differs: bool = False

    @classmethod
    def of(cls, observation: Observation, expected: Failure) -> "Verdict":
        if failure := observation.failure:
            if expected.recurs_in(failure):
                return cls("reproduced", observation, failure.summary)
            return cls("different", observation, failure.summary, expected.differs_only_in_signal(failure))
        if observation.outcome in ("passed", "invalid"):
            return cls(observation.outcome, observation, observation.detail)
        return cls("unjudged", observation, observation.detail)

    def is_conclusive(self) -> bool:
        """Whether a flaky failure needs no further replay."""
        return self.value != "passed" and not self.only_signal_differs

    @property
    def failure(self) -> Failure | None:
        return self.observation.failure

    @property
    def measurement(self) -> Measurement | None:
        return next(iter(self.observation.measurements), None)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.observation.notes

    @property
    def status(self) -> Exit:
        return _STATUSES[self.value]
