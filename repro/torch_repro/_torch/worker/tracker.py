"""What a worker says ahead, so that its death or silence can be explained."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch_repro._failures.phases import SETUP
from torch_repro._logs import log


class Tracker:
    def __init__(self) -> None:
        self.send: Callable[[tuple[str, Any]], None] = lambda message: None
        self.phase = SETUP

    def enter(self, phase: str) -> None:
        self.phase = phase
        log.debug("Entering the %s phase.", phase)
        self.send(("phase", phase))

    @contextlib.contextmanager
    def during(self, phase: str) -> Iterator[None]:
        """An error leaves the phase as it was when the error was raised."""
        outer = self.phase
        self.enter(phase)
        yield
        self.enter(outer)

    def fall_back_on(self, result: Any) -> None:
        """The job's result if the process dies from here on."""
        self.send(("provisional", result))

    def running(self, nodes: tuple[str, ...]) -> None:
        self.send(("running", nodes))


tracker = Tracker()
