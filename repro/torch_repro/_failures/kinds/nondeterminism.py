"""Two compiled runs on the same inputs give different values."""

import textwrap

from torch_repro._failures.kind import ScriptFacts
from torch_repro._failures.wrong_result_kind import COMPARISON, WrongResultKind

_RUNS = 10


class Nondeterminism(WrongResultKind):
    name = "nondeterminism"
    title = "Nondeterministic result"
    may_show_in_eager = True
    script_description = (
        "The script exits with 10 when two compiled runs differ, as they did when it was tried."
    )

    def script_check(self, facts: ScriptFacts) -> str:
        check = COMPARISON.format(
            expected="run(compiled)", tolerance=facts.tolerance, complaint="Two compiled runs differ"
        )
        return f"for _ in range({_RUNS}):\n{textwrap.indent(check, '    ')}"
