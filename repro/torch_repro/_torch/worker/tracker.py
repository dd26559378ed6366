"""Tells the driver what a worker is about to do, so that the driver can explain a crash or a hang."""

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
        """Enters a phase, and then returns to the one before. After an error, the phase stays where it was raised."""
        outer = self.phase
        self.enter(phase)
        yield
        self.enter(outer)

    def fall_back_on(self, result: Any) -> None:
        """Sends the result that the task should have if the process dies from here on."""
        self.send(("provisional", result))

    def running(self, nodes: tuple[str, ...]) -> None:
        self.send(("running", nodes))


tracker = Tracker()
