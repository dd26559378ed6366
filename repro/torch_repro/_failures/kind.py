"""What the rest of the product needs to know about a kind of failure. `kinds/` has one subclass for each."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass

from torch_repro._failures.costs import Limit
from torch_repro._store.manifest import KindName, Signature


@dataclass(frozen=True)
class ScriptFacts:
    """The values from which a kind writes the check at the end of standalone.py.

    call: the expression that compiles and runs.
    child: an expression that gives a process, not yet started, which makes that call.
    signal: the name of the signal that ended the process.
    timeout: the seconds after which it counted as hung.
    tolerance: the keyword arguments for `torch.testing.assert_close`, as source code.
    error_text: a part of the error's message, as a string literal.
    limit, units, on_gpu: for a cost, when it is too high, the `units` of its measurement, and where it runs.
    """

    call: str
    child: str
    signal: str
    timeout: float | None
    tolerance: str
    error_text: str
    limit: Limit | None = None
    units: float = 0.0
    on_gpu: bool = False


class FailureKind(abc.ABC):
    """Describes one kind of failure. Other packages use these attributes and methods, and never compare its name."""

    # `name` is for repro.yaml and the JSON, and `title` starts a sentence.
    name: KindName
    title: str
    # It is found by comparing values, has no message, and ends no program.
    is_wrong_result = False
    # The comparison is with eager, so both must draw the same random numbers.
    compares_with_eager = False
    # Eager may have the same failure, so a standalone script need not pass with compiling switched off.
    may_show_in_eager = False
    # A replay may have it though the program's own call returned.
    can_go_unnoticed = False
    # Two bugs of this kind have different signatures, so one that is known needs no replay.
    signature_tells_bugs_apart = True
    # It is seen by waiting. So its time limit is recorded, workers are warm, and it is not repeated without need.
    is_timeout = False
    # It ends or stops its process, so a script looks for it in a child.
    needs_child_process = False
    # It may leave the process or the GPU's context unusable.
    may_damage_process = False
    # It may be raised before any kernel is built, so a replay can stop there.
    may_precede_build = False
    # It is a time or an amount of memory that is too high, and the results are not looked at.
    is_cost = False
    # It is seen on a clock, so nothing else of ours may run meanwhile.
    is_timed = False
    # It depends on when values are freed, so a script must not keep them longer than the graph does.
    depends_on_lifetimes = False

    script_description = "The script exits with 10 while the bug is there, and with 0 once it is fixed."

    @property
    def is_measured(self) -> bool:
        """Whether it is a hang or a cost. A replay of these is long or noisy, so none is spent on their flakiness."""
        return self.is_timeout or self.is_cost

    @abc.abstractmethod
    def script_check(self, facts: ScriptFacts) -> str:
        """Writes the end of standalone.py, which makes `facts.call` and exits with 10 if the failure is there."""

    def is_same(self, ours: Signature, theirs: Signature) -> bool:
        """Tells whether two failures of this kind, perhaps in different graphs, are one bug."""
        # Outer frames move between releases, so they count only where there is no message.
        depth = 1 if ours.message else None
        same_frames = not ours.frames or ours.frames[:depth] == theirs.frames[:depth]
        return (
            same_frames
            and ours.phase == theirs.phase
            and ours.type == theirs.type
            and ours.message == theirs.message
            and ours.signal == theirs.signal
        )

    def unknown_part(self, seen: Signature, known: Sequence[Signature]) -> Signature | None:
        """Gives what is new in a failure, given the known ones of this kind, or None if nothing is."""
        return None if any(self.is_same(signature, seen) for signature in known) else seen

    def recurs(self, recorded: Signature, replayed: Signature) -> bool:
        """Tells whether a replay of the recorded failure's graph, or of a part of it, shows that failure again."""
        return self.is_same(recorded, replayed)
