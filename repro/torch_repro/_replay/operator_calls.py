"""Checks the custom operators of a graph on the arguments that they get in eager. This runs in a worker."""

from torch_repro._compat import opcheck
from torch_repro._replay import machine, messages, state
from torch_repro._replay.effects import run_eager
from torch_repro._replay.outside import is_custom_operator
from torch_repro._replay.progress import EAGER, progress
from torch_repro._replay.subject import Subject


def complaints(subject: Subject) -> tuple[str, ...]:
    """At most one sentence for each operator."""
    loaded, recorder = state.load(subject), opcheck.CallRecorder(is_custom_operator)
    progress.enter(EAGER)
    with state.configured(loaded):
        with machine.tolerating_errors(), recorder:
            run_eager(loaded)
        found = (
            next(filter(None, map(opcheck.complaint, calls.values())), "")
            for calls in recorder.calls.values()
        )
        return tuple(messages.without_paths(sentence) for sentence in found if sentence)
