"""The worker tasks that replay or inspect a case. `_torch/worker/handlers.py` has the function for each."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from torch_repro._case.case import Case
from torch_repro._case.inputs import Data, Input
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.trace import Trace
from torch_repro._failures.verdict import Observation
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.manifest import Hardware, Toolchain
from torch_repro._workers.task import Result, Task


@dataclass(frozen=True)
class CaseTask(Task[Result]):
    """A task that loads a case, and with it the user's code that the case names."""

    case: SerializedCase

    @property
    def user_code(self) -> Hashable:
        return self.case.code

    @property
    def variables(self) -> Mapping[str, str]:
        return self.case.state.env


@dataclass(frozen=True)
class Replay(CaseTask[Observation]):
    """Compiles and runs a case. With `alone`, the process has run no other task before."""

    options: ReplayOptions
    alone: bool = False

    @property
    def user_code(self) -> Hashable:
        return object() if self.alone else self.case.code

    def spoils_worker(self, result: Observation) -> bool:
        # An error in eager does not count. If it cost the GPU's context, the worker says so itself.
        return result.failure.traits.may_damage_process if result.failure else result.outcome == "broken"


@dataclass(frozen=True)
class RecordValues(CaseTask[Trace]):
    """Runs a case in eager, and saves every intermediate value."""


@dataclass(frozen=True)
class LowerToAten(CaseTask[list[Case]]):
    """Gives the ATen graphs that a case is compiled through. Without `builds`, no kernel is built."""

    builds: bool


@dataclass(frozen=True)
class IndexValues:
    """Valid values for a case's index tensors. `unsatisfied` names an operator that none were found for, if any."""

    data: dict[str, Data]
    unsatisfied: str = ""

    def applied_to(self, case: Case) -> Case:
        return case.with_inputs({name: replace(case.tensors[name], data=d) for name, d in self.data.items()})


@dataclass(frozen=True)
class FindIndexValues(CaseTask[IndexValues]):
    """Finds valid values for those of the generated inputs in `names` that the graph uses as indices."""

    names: list[str]


class MisdeclaredOperator(NamedTuple):
    """A custom operator, named as `library::name`, and a sentence that says how it breaks its declaration."""

    name: str
    problem: str


@dataclass(frozen=True)
class CheckOperators(CaseTask[list[MisdeclaredOperator]]):
    """Runs `torch.library.opcheck` on each custom operator, with the arguments that it gets in eager."""


NonFiniteKind = Literal["a NaN", "an infinity"]


@dataclass(frozen=True)
class NonFiniteValue:
    """A NaN or an infinity that the program got from a compiled call.

    output: the position of the output that has it, or None if it is in a written input or in a gradient.
    output_gradients: for a gradient, declares `gradients`, the list of what the backward pass got for each output.
    """

    kind: NonFiniteKind
    output: int | None = None
    output_gradients: dict[str, Input] | None = None


class NonFiniteOrigin(NamedTuple):
    """Where eager first has a NaN or an infinity: the user's line if there is one, and a sentence that says it all."""

    source: str
    sentence: str


@dataclass(frozen=True)
class FindNonFinite(CaseTask[NonFiniteOrigin | None]):
    """Runs a case in eager, and finds where `value` arises. Gives None if eager does not have such a value."""

    value: NonFiniteValue


@dataclass(frozen=True)
class ReadToolchain(Task[Toolchain]):
    """Gives the versions of torch and the rest that the worker has."""


@dataclass(frozen=True)
class ReadHardware(Task[Hardware]):
    """Describes the processor or the GPU behind a device."""

    device: str


@dataclass(frozen=True)
class ReadDefaultSettings(Task[dict[str, Any]]):
    """Gives the compiler's settings as they are without the program's environment variables."""
