"""Follows calls into the program's backward passes, without a hook that autograd or Dynamo could notice."""

import collections
import traceback
from collections.abc import Callable
from typing import Any

from torch_repro._capture import events
from torch_repro._failures.phases import RUN
from torch_repro._torch.compat import errors, gpu, hooks, tensors
from torch_repro._torch.hooks.connection import Connection
from torch_repro._torch.hooks.graphs import Call, reporting_autotuning

_KEY = "torch_repro_calls"


class _Tag:
    """Marks an autograd node with the call that made it. It lives as long as the autograd graph of those outputs."""

    def __init__(self, call: Call, abandoned: "collections.deque[Call]") -> None:
        self.call, self._abandoned = call, abandoned

    def __del__(self) -> None:
        self.call.arguments = ()
        if self.call.saved:
            self._abandoned.append(self.call)


class BackwardWatch:
    def __init__(self) -> None:
        self._abandoned: collections.deque[Call] = collections.deque()
        self._waiting: set[Call] = set()
        self._latest: dict[int, Call] = {}
        self._last: Call | None = None

    def follow(self, call: Call, outputs: Any) -> bool:
        """Tags a call's outputs so that a backward pass can find it. Returns False if no backward pass can reach it."""
        flat = outputs if isinstance(outputs, tuple | list) else (outputs,)
        # A graph with no outputs may still give its inputs a grad_fn, by changing them in place.
        mutated = () if call.graph.recording.has_outputs else call.arguments
        nodes = {node for output in (*flat, *mutated) if (node := getattr(output, "grad_fn", None))}
        if not nodes:
            return False
        tag = _Tag(call, self._abandoned)
        for node in nodes:
            node.metadata.setdefault(_KEY, []).append(tag)
        if call.saved:
            self._waiting.add(call)
        self._last = call
        # A program may keep its losses, and must not keep each step's inputs alive with them.
        if earlier := self._latest.get(call.id.graph):
            earlier.arguments = ()
        self._latest[call.id.graph] = call
        return True

    def finish_abandoned(self) -> None:
        while self._abandoned:
            self._finish(self._abandoned.popleft())

    def finish_all(self) -> None:
        """Finishes the calls that still wait for a backward pass, so that they are checked without one."""
        self.finish_abandoned()
        for call in list(self._waiting):
            self._finish(call)

    def run(self, roots: Any, backward: Callable[[], Any], connection: Connection) -> Any:
        if not (last := self._last):
            return backward()
        reached = [call for call, _ in _calls_reachable_from(roots) if call.saved] if self._waiting else []
        for call in reached:
            report_backward(call)
        slot = connection.slot()
        outer = events.SLOT.unpack(slot)
        events.SLOT.pack_into(slot, 0, *last.id, events.BACKWARD)
        try:
            with reporting_autotuning(reached):
                result = backward()
            for call in reached:
                call.graph.recording.synchronize()
        except Exception as error:
            for call in _blamed(roots, error):
                call.fail(error, RUN, after_saving=lambda call=call: report_backward(call))  # type: ignore[misc]
                self._waiting.discard(call)
            raise
        finally:
            events.SLOT.pack_into(slot, 0, *outer)
        for call in reached:
            self._finish(call)
        return result

    def _finish(self, call: Call) -> None:
        self._waiting.discard(call)
        call.finish()


def report_backward(call: Call) -> None:
    if call.graph.connection.options.backward:
        call.graph.connection.send(events.Differentiating(call.id, hooks.compiled_autograd_is_on()))


def _calls_reachable_from(roots: Any) -> list[tuple[Call, Any]]:
    found: dict[Call, Any] = {}
    pending = [
        getattr(root, "grad_fn", None) or getattr(root, "node", None) for root in tensors.flatten(roots)
    ]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            for tag in node.metadata.get(_KEY, ()):
                found.setdefault(tag.call, node)
            pending += [following for following, _ in node.next_functions]
    return list(found.items())


def _blamed(roots: Any, error: Exception) -> list[Call]:
    """Returns the calls whose backward graph raised. Under compiled autograd all calls share that graph."""
    contexts = [frame.f_locals.get("ctx") for frame, _ in traceback.walk_tb(error.__traceback__)]
    calls = _calls_reachable_from(roots)
    raising = [call for call, node in calls if any(node is context for context in contexts)]
    compiled = hooks.compiled_autograd_is_on() or errors.came_from_compiling(error)
    if gpu.kernel_fault(error):
        # It surfaces late, so the node that raised it means nothing.
        return [call for call, _ in calls if call.saved or call.arguments]
    candidates = raising or [call for call, _ in calls if compiled]
    return [call for call in candidates if call.saved or call.arguments]
