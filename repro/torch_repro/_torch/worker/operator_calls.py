"""Checks a graph's custom operators on the arguments that they get in eager, and finds the first problem of each."""

from torch_repro._case.outside import is_custom_operator
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures import messages
from torch_repro._failures.phases import EAGER
from torch_repro._replay.tasks import MisdeclaredOperator
from torch_repro._torch.compat import opcheck
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.effects import run_eager
from torch_repro._torch.worker.tracker import tracker


def check_operators(serialized: SerializedCase) -> list[MisdeclaredOperator]:
    loaded, recorder = state.load(serialized), opcheck.CallRecorder(is_custom_operator)
    tracker.enter(EAGER)
    found = []
    with state.configured(loaded):
        with machine.tolerating_errors(), recorder:
            run_eager(loaded)
        for operator, calls in recorder.calls.items():
            if problem := next(filter(None, map(opcheck.find_problem, calls.values())), ""):
                name = operator.name().partition(".")[0]
                found.append(MisdeclaredOperator(name, messages.without_paths(problem)))
    return found
