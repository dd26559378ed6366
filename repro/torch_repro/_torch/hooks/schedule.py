"""Chooses which calls of a graph are saved before they run, and checked afterwards."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from torch_repro._capture.options import CaptureOptions
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat import hooks

# Enough for the blocks of most models, which share one graph when they are compiled one by one.
_MOST_PARAMETER_SETS = 32


class _FirstOfEach:
    """Recognizes the first call with each key, for a limited number of keys."""

    def __init__(self, most: int, on_limit: Callable[[int], None]) -> None:
        self._most, self._on_limit = most, on_limit
        self._seen: set[Hashable] = set()

    @property
    def is_open(self) -> bool:
        return len(self._seen) <= self._most

    def is_first(self, call: int, key: Hashable) -> bool:
        if key in self._seen:
            return False
        self._seen.add(key)
        if not self.is_open:
            self._on_limit(call)
        return self.is_open


class Schedule:
    """The calls to check of one graph. It calls `on_limit` with a sentence when it stops looking for new ones.

    A graph's first call is its least telling, as adapters and gates often start at zero. So later calls count too.
    """

    def __init__(
        self, recording: Recording, options: CaptureOptions, on_limit: Callable[[str], None]
    ) -> None:
        self._recording, self._options = recording, options
        self._shapes = _FirstOfEach(
            options.shapes,
            lambda call: on_limit(
                f"from call {call} on, new input shapes were not checked; raise --shapes to check more"
            ),
        )
        self._parameter_sets = _FirstOfEach(
            _MOST_PARAMETER_SETS,
            lambda call: on_limit(
                f"from call {call} on, new sets of parameters were not checked, as {_MOST_PARAMETER_SETS} had been; "
                "name more calls with --calls"
            ),
        )
        self._parameter_positions: list[int] | None = None
        self._next_power_of_ten = 10
        self._starts_in_backward = False

    def includes(self, call: int, arguments: Sequence[Any]) -> bool:
        """Whether this call is to be checked. Ask once for each call, in order."""
        options = self._options
        if call == 1:
            self._starts_in_backward = hooks.in_backward_pass()
        reasons = [
            self._shapes.is_open and self._shapes.is_first(call, self._recording.shape_key(arguments)),
            options.accuracy and self._has_new_parameters(call, arguments),
            options.accuracy and self._is_power_of_ten(call),
            options.every and call % options.every == 0,
            call in options.calls or call in options.failed_before,
        ]
        return any(reasons)

    def _has_new_parameters(self, call: int, arguments: Sequence[Any]) -> bool:
        if self._parameter_positions is None:
            self._parameter_positions = [
                position for position, item in enumerate(arguments) if isinstance(item, torch.nn.Parameter)
            ]
        return self._parameter_sets.is_open and self._parameter_sets.is_first(
            call, tuple([id(arguments[position]) for position in self._parameter_positions])
        )

    def _is_power_of_ten(self, call: int) -> bool:
        if call < self._next_power_of_ten:
            return False
        # A checkpoint's recomputation has no backward pass of its own, so the next forward call takes its place.
        if hooks.in_backward_pass() and not self._starts_in_backward:
            return False
        self._next_power_of_ten *= 10
        return True
