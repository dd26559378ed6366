"""The base class of the failure kinds in which the results are right, and cost too much."""

import abc

from torch_repro._failures.kind import FailureKind, ScriptFacts
from torch_repro._failures.places import overlap
from torch_repro._store.manifest import Cause, Signature

_ENDING = """
print({figures})
sys.exit(10 if cost >= {max_ratio:g} * {baseline} and cost - {baseline} >= {floor:g} else 0)"""


class CostKind(FailureKind):
    """A cost that is too high beside its baseline. It is identified by the operations that hold most of the loss."""

    is_cost = True
    script_description = (
        "The script prints both figures. It exits with 10 while the loss is there, and then with 0."
    )

    # The least loss that counts, unless the user sets another.
    default_floor: float
    # What a `Part` of a measurement is, and what the cost is compared with.
    part_noun = "kernel"
    baseline_name = "eager"
    # Each replay of the whole graph would take long, so a part that is over the limit alone is the better repro.
    prefers_parts = False
    # An f-string for the script, which prints `cost` and the variable that `baseline_name` names.
    script_figures: str

    @abc.abstractmethod
    def amount(self, value: float) -> str:
        """Writes a cost with its unit."""

    @abc.abstractmethod
    def sentence(self, compiled: str, baseline: str) -> str:
        """Says what two amounts are, without a full stop."""

    @abc.abstractmethod
    def script_measurement(self, facts: ScriptFacts) -> str:
        """Writes the code that sets `cost` and the baseline. `step_of(function)` gives a function that makes a call."""

    def summary(self, compiled: float, baseline: float) -> str:
        ratio = f" ({compiled / baseline:,.1f} times as much)" if compiled > baseline > 0 else ""
        return self.sentence(self.amount(compiled), self.amount(baseline)) + ratio

    def script_check(self, facts: ScriptFacts) -> str:
        assert facts.limit
        return self.script_measurement(facts) + _ENDING.format(
            figures=self.script_figures,
            baseline=self.baseline_name,
            max_ratio=facts.limit.max_ratio,
            floor=facts.limit.floor,
        )

    def is_same(self, ours: Signature, theirs: Signature) -> bool:
        # What is fused with the costly operations differs from graph to graph, so the sets need only meet.
        return any(_meet(one, other) for one in ours.causes for other in theirs.causes)

    def recurs(self, recorded: Signature, replayed: Signature) -> bool:
        if not recorded.causes or not replayed.causes:
            # With no place on one side, all that is known is that this very graph costs too much.
            return True
        return any(overlap(ours, theirs) for ours in recorded.causes for theirs in replayed.causes)


def _meet(one: Cause, other: Cause) -> bool:
    smaller, larger = sorted((set(one.ops), set(other.ops)), key=len)
    return smaller <= larger and not set(one.functions).isdisjoint(other.functions)
