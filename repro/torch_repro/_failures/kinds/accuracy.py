"""The compiled graph computes other values than eager does, by more than rounding explains."""

from torch_repro._failures.kind import ScriptFacts
from torch_repro._failures.wrong_result_kind import COMPARISON, WrongResultKind


class Accuracy(WrongResultKind):
    name = "accuracy"
    title = "Wrong result"
    compares_with_eager = True

    def script_check(self, facts: ScriptFacts) -> str:
        return COMPARISON.format(
            expected="run(f)", tolerance=facts.tolerance, complaint="Compiled differs from eager"
        )
