"""What a worker says ahead, so that its death or silence can be explained."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

# The user's graph is run without the compiler in `eager`. The last three are phases of a signature.
SETUP, EAGER, COMPILE, LOAD, RUN = "setup", "eager", "compile", "load", "run"


def for_each_phase(seconds: float | None) -> dict[str, float]:
    return dict.fromkeys((EAGER, COMPILE, LOAD, RUN), seconds) if seconds else {}


class Progress:
    def __init__(self) -> None:
        self.send: Callable[[tuple[str, Any]], None] = lambda message: None
        self.phase = SETUP

    def enter(self, phase: str) -> None:
        self.phase = phase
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


progress = Progress()
