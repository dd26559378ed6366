"""What a replay saw, and what that says of a recorded failure."""

from dataclasses import dataclass
from typing import Literal

from torch_repro._errors import Exit
from torch_repro._store.manifest import WRONG_RESULTS, Cause, Hardware, Kind, Signature, Toolchain

Value = Literal["reproduced", "passed", "different", "invalid", "unjudged"]

_STATUSES: dict[Value, Exit] = {
    "reproduced": Exit.FAILED,
    "passed": Exit.OK,
    "different": Exit.DIFFERENT,
    "invalid": Exit.UNJUDGED,
    "unjudged": Exit.UNJUDGED,
}


@dataclass(frozen=True)
class Failure:
    """`summary` is one line and `detail` a page. `suspects` are groups of nodes that the evidence points at.

    `gap` is the largest finite difference in a wrong result. `misdeclared` has a sentence for each of the user's
    custom operators that fails `torch.library.opcheck`: the failure is then not known to be torch's.
    """

    kind: Kind
    signature: Signature
    summary: str = ""
    detail: str = ""
    suspects: tuple[tuple[str, ...], ...] = ()
    gap: float = 0.0
    misdeclared: tuple[str, ...] = ()

    def is_same(self, other: "Failure") -> bool:
        ours, theirs = self.signature, other.signature
        if self.kind != other.kind:
            return False
        if self.kind in WRONG_RESULTS:
            unknown = not ours.causes or not theirs.causes
            return unknown or any(overlap(one, another) for one in ours.causes for another in theirs.causes)
        # Outer frames move between releases, so they count only where there is no message.
        depth = 1 if ours.message else None
        return all(
            getattr(ours, key) == getattr(theirs, key) for key in ("phase", "type", "message", "signal")
        ) and (not ours.frames or ours.frames[:depth] == theirs.frames[:depth])


def overlap(one: Cause, another: Cause) -> bool:
    if one.sources and another.sources:
        return not set(one.sources).isdisjoint(another.sources)
    return not set(one.ops).isdisjoint(another.ops)


@dataclass(frozen=True)
class Observation:
    """`unloadable` is a case whose code or names cannot be imported; `broken` is a fault of the machine.

    `program_failure` is set when the outputs that the program got are wrong, though the replay's are right.
    """

    outcome: Literal["passed", "failed", "invalid", "unloadable", "broken"]
    failure: Failure | None = None
    detail: str = ""
    notes: tuple[str, ...] = ()
    toolchain: Toolchain | None = None
    hardware: Hardware | None = None
    program_failure: Failure | None = None


@dataclass(frozen=True)
class Verdict:
    value: Value
    observation: Observation
    detail: str = ""

    @classmethod
    def of(cls, observation: Observation, expected: Failure) -> "Verdict":
        if failure := observation.failure:
            return cls(
                "reproduced" if expected.is_same(failure) else "different", observation, failure.summary
            )
        if observation.outcome in ("passed", "invalid"):
            return cls(observation.outcome, observation, observation.detail)
        return cls("unjudged", observation, observation.detail)

    @property
    def failure(self) -> Failure | None:
        return self.observation.failure

    @property
    def notes(self) -> tuple[str, ...]:
        return self.observation.notes

    @property
    def status(self) -> Exit:
        return _STATUSES[self.value]
