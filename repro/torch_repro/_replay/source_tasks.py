"""The worker tasks that replay or inspect a case of the stage `source`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch_repro._failures.verdict import Observation
from torch_repro._source.case import SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._workers.task import Result, Task

# How a difference names a call's result, and that plain Python raised where the compiled function did not.
RESULT, LOST_EXCEPTION = "result", "exception"


@dataclass(frozen=True)
class SourceTask(Task[Result]):
    """A task that runs the user's code. It locks its process away from the outside, which cannot be undone."""

    case: SourceCase
    blobs: Blobs

    @property
    def user_code(self) -> Hashable:
        return object()

    @property
    def variables(self) -> Mapping[str, str]:
        return self.case.state.env

    def spoils_worker(self, result: Result) -> bool:
        return True


@dataclass(frozen=True)
class ReplaySource(SourceTask[Observation]):
    """Runs a case's calls in plain Python and compiled. Without `accuracy`, only an error is a failure.

    The one group in a wrong result's `suspects` has the line of the `yield`, and the code for the part that differs.
    That of an error has the user's lines of the statement that raised.

    The case is invalid if it draws from one of the generators in `must_seed` without seeding it.
    """

    accuracy: bool = True
    check_str: str = ""
    must_seed: tuple[str, ...] = ()


@dataclass(frozen=True)
class SaveCallees(SourceTask[list[SourceCase]]):
    """Gives a case for each function that the calls reach, with the arguments that it gets in plain Python.

    A function comes before those that call it.
    """


class SeenValue(NamedTuple):
    """What an expression gave. `code` is a literal for plain data, or else the arguments that make such a tensor.

    `elements` is a literal for the values of a small tensor.
    """

    code: str
    is_tensor: bool
    elements: str = ""


@dataclass(frozen=True)
class RecordExpressions(SourceTask[dict[int, SeenValue]]):
    """Gives the first value of each expression in plain Python, by the expression's position in `syntax.walk`."""
