"""Checks the custom operators of a graph on the arguments that they get in eager. This runs in a worker."""

from torch_repro._case.outside import is_custom_operator
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures import messages
from torch_repro._failures.phases import EAGER
from torch_repro._torch.compat import opcheck
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.effects import run_eager
from torch_repro._torch.worker.tracker import tracker


def complaints(serialized: SerializedCase) -> tuple[str, ...]:
    """At most one sentence for each operator."""
    loaded, recorder = state.load(serialized), opcheck.CallRecorder(is_custom_operator)
    tracker.enter(EAGER)
    with state.configured(loaded):
        with machine.tolerating_errors(), recorder:
            run_eager(loaded)
        found = (
            next(filter(None, map(opcheck.complaint, calls.values())), "")
            for calls in recorder.calls.values()
        )
        return tuple(messages.without_paths(sentence) for sentence in found if sentence)
