"""The options of a replay."""

from dataclasses import dataclass
from typing import Literal

from torch_repro._case.inputs import Input
from torch_repro._failures.costs import Limit
from torch_repro._failures.failure import Failure


@dataclass(frozen=True)
class ReplayOptions:
    """Says which steps a replay takes. By default it takes all of them, with no shortcut.

    accuracy: compare results. With `strict`, an integer that a rounding difference changed counts as wrong.
    locate: find where a wrong result starts, which takes one more compilation.
    compiles: it is known to compile and run as recorded, so a random graph is compiled only for comparing.
    last_step: `codegen` ends the replay before the C++ compiler is called, and `syntax_check` once that has read the
        kernels and found no error.
    program_outputs: declares the outputs that the program got, to be checked too.
    check_str: an error without this text is another failure.
    recorded: the failure that is looked for. Seeing it again takes less proof than seeing a new one.
    limits: measure these costs, in place of comparing results. The first that is over its limit is the failure.
    """

    accuracy: bool = True
    strict: bool = False
    locate: bool = True
    compiles: bool = False
    last_step: Literal["codegen", "syntax_check", "run"] = "run"
    program_outputs: dict[str, Input] | None = None
    check_str: str = ""
    recorded: Failure | None = None
    limits: tuple[Limit, ...] = ()
