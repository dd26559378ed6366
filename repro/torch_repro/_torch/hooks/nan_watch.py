"""Implements `--watch-nan`: saves a call after it has run, if its outputs or its gradients are not finite.

Saving every call ahead would be far too slow. Most inputs are only read, so they are still as they were. The few that
the graph writes to are copied before each call, and so is the state of the random generators.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._logs import log
from torch_repro._replay.tasks import NonFiniteKind, NonFiniteValue
from torch_repro._torch.case.non_finite import non_finite_in
from torch_repro._torch.case.recording import StateBefore
from torch_repro._torch.compat import gpu, hooks, tensors
from torch_repro._torch.hooks.backward import report_backward
from torch_repro._torch.hooks.graphs import Call, Graph

# An optimizer's graph writes to every weight, and copying those at each step would cost too much time and memory.
_MOST_COPIED_BYTES = 256 << 20
_FIRST_ONSETS = 3

# Where in a call a value is, such as ("output", 2), with its kind.
_Place = tuple[str, int, NonFiniteKind]


class _Onsets:
    """Picks the calls to check from those that are not finite.

    A mask is infinite in every call, and a loss scaler overflows in a few calls in a row. So only an onset counts: a
    call that has a value where the call before it had none. Of those, the first few are checked, then the 10th, the
    100th and so on.
    """

    def __init__(self) -> None:
        self._previous: set[_Place] = set()
        self._counts = Counter[_Place]()

    def due(self, places: set[_Place]) -> tuple[list[_Place], list[_Place]]:
        """Returns the onsets to check among the places of one call, with NaNs first, and those that are left out."""
        onsets, self._previous = sorted(places - self._previous, key=lambda place: place[::-1]), places
        self._counts.update(onsets)
        due = [place for place in onsets if _is_checked(self._counts[place])]
        return due, [place for place in onsets if self._counts[place] == _FIRST_ONSETS + 1]


def _is_checked(onset: int) -> bool:
    return onset <= _FIRST_ONSETS or str(onset).rstrip("0") == "1"


class NanWatch:
    """Watches the calls of one graph. `reported` has the kinds that any graph of this process has reported."""

    def __init__(self, graph: Graph, reported: set[NonFiniteKind]) -> None:
        self.graph, self.reported = graph, reported
        self.forward, self.backward = _Onsets(), _Onsets()
        # The positions of the arguments that a call has been seen to write to.
        self.written: set[int] = set()

    def before(self, call: Call) -> "_WatchedCall | None":
        try:
            return _WatchedCall(self, call)
        except Exception as error:
            _report_unwatched(self.graph, error)
            return None


def _report_unwatched(graph: Graph, error: Exception) -> None:
    log.debug("Watching a call for NaNs failed.", exc_info=error)
    # The program meets a kernel's fault too, and it is reported from there.
    if not gpu.kernel_fault(error):
        graph.connection.send(events.Skipped(graph.number, f"--watch-nan failed: {error!r}"))


def _harmless(method: Callable[..., None]) -> Callable[..., None]:
    """Keeps an error of ours from reaching the program, and reports that the call went unwatched."""

    @functools.wraps(method)
    def guarded(self: "_WatchedCall", *arguments: Any) -> None:
        # Compiled autograd traces the hooks of a backward pass.
        if torch.compiler.is_compiling() or gpu.is_recording_graph():
            return
        try:
            method(self, *arguments)
        except Exception as error:
            _report_unwatched(self.call.graph, error)

    return guarded


class _WatchedCall:
    def __init__(self, watch: NanWatch, call: Call) -> None:
        self._watch, self.call = watch, call
        # A backward graph frees its inputs as it goes, and reuses their memory.
        self._arguments = () if call.graph.fake_arguments else tuple(call.arguments)
        self._versions = _versions(self._arguments)
        self._gradients: list[Any] = []
        self._nodes_left = 0
        self._found_in_gradients: set[_Place] = set()
        self._before = call.graph.recording.state_now(self._copies())

    def _copies(self) -> dict[int, torch.UntypedStorage]:
        written = (self._arguments[position] for position in self._watch.written)
        storages = {
            tensors.storage_identity(t): t.untyped_storage() for t in written if tensors.has_memory(t)
        }
        if sum(storage.nbytes() for storage in storages.values()) > _MOST_COPIED_BYTES:
            return {}
        with tensors.unobserved():
            return {identity: storage.clone() for identity, storage in storages.items()}

    @_harmless
    def after(self, outputs: Any) -> None:
        changed = self._changed()
        self._watch.written.update(changed)
        flat = tensors.flatten(outputs)
        places = {("output", position, kind) for position, kind in non_finite_in(flat).items()}
        written = non_finite_in([self._arguments[position] for position in changed])
        places |= {("input", changed[index], kind) for index, kind in written.items()}
        has_nan = any(kind == "a NaN" for _, _, kind in places)
        due = self._due(self._watch.forward, places)
        if due and not (due[2] == "a NaN" and self._inherits_nan()):
            self._report(NonFiniteValue(due[2], due[1] if due[0] == "output" else None), outputs)
        if not has_nan and self.call.graph.connection.options.backward:
            self._watch_gradients(flat, changed)

    def _changed(self) -> list[int]:
        now = _versions(self._arguments)
        return [] if now == self._versions else [n for n, old in enumerate(self._versions) if now[n] != old]

    def _inherits_nan(self) -> bool:
        """Whether the call only passes on a NaN, as every graph does after the one in which it arose."""
        return "a NaN" in self._watch.reported and "a NaN" in non_finite_in(self._arguments).values()

    def _due(self, onsets: _Onsets, places: set[_Place]) -> _Place | None:
        due, left_out = onsets.due(places)
        for kind in {kind for _, _, kind in left_out}:
            self.call.graph.note(
                f"{kind} keeps coming back, so from call {self.call.id.call} on, few were checked"
            )
        return due[0] if due else None

    def _watch_gradients(self, outputs: list[Any], changed: list[int]) -> None:
        roots: dict[int, Any] = {
            position: output
            for position, output in enumerate(outputs)
            if isinstance(output, torch.Tensor)
            and output.grad_fn
            and not any(output is a for a in self._arguments)
        }
        # A written input refers to the graph's autograd node, so a hook that held it would never be freed.
        if not roots or any(self._arguments[position].grad_fn for position in changed):
            return
        self._gradients = [None] * len(outputs)
        for position, output in roots.items():
            output.grad_fn.register_prehook(
                functools.partial(self._note_gradient, position, output.output_nr)
            )
        for node in hooks.nodes_that_feed_inputs(list(roots.values()), self._arguments):
            self._nodes_left += 1
            node.register_hook(self._differentiated)

    @_harmless
    def _note_gradient(self, position: int, output_number: int, gradients: Sequence[Any]) -> None:
        if self._nodes_left:
            self._gradients[position] = gradients[output_number]

    @_harmless
    def _differentiated(self, computed: Sequence[Any], given: Sequence[Any]) -> None:
        if not self._nodes_left:
            return
        self._nodes_left -= 1
        self._found_in_gradients |= {("gradient", 0, kind) for kind in non_finite_in(computed).values()}
        if self._nodes_left:
            return
        # What the backward pass was given is not this graph's doing.
        places = (
            set() if self._found_in_gradients and non_finite_in(self._gradients) else self._found_in_gradients
        )
        if due := self._due(self._watch.backward, places):
            self._report(NonFiniteValue(due[2]), None, self._gradients)
        self._arguments, self._gradients, self._before = (), [], StateBefore()

    def _report(self, value: NonFiniteValue, outputs: Any, gradients: list[Any] | None = None) -> None:
        call, saved_ahead = self.call, self.call.saved
        self._watch.reported.add(value.kind)
        if not saved_ahead and not self._save_late(value.kind, outputs):
            return
        if gradients:
            report_backward(call)
            value = NonFiniteValue(value.kind, None, call.save_list("gradients", gradients))
        call.graph.connection.send(events.SawNonFinite(call.id, value))
        if not saved_ahead:
            call.finish()

    def _save_late(self, kind: NonFiniteKind, outputs: Any) -> bool:
        call, arguments = self.call, self._arguments
        lost = any(
            not tensors.has_memory(tensor) or tensors.storage_identity(tensor) not in self._before.storages
            for tensor in (arguments[position] for position in self._changed())
        )
        if lost or call.graph.fake_arguments:
            reason = (
                f"call {call.id.call} gave {kind}, but it had overwritten its inputs by then. "
                f"A rerun with --calls {call.id.call} saves them ahead"
            )
            call.graph.connection.send(events.Skipped(call.id.graph, reason))
            return False
        call.arguments = arguments
        call.save(self._before)
        if call.saved:
            # Writes to an inference tensor are not counted, so a replay may rightly give other outputs.
            is_sure = not any(tensor.is_inference() for tensor in tensors.tensors_in(arguments))
            call.save_outputs(outputs if is_sure else None)
        return call.saved


def _versions(arguments: Sequence[Any]) -> list[int]:
    return [tensors.version(item) if isinstance(item, torch.Tensor) else 0 for item in arguments]
