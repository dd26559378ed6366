"""The phases of a replay. A failure's signature says in which of them it happened."""

# In `eager` the graph runs without the compiler, so a signature has only the last three.
SETUP, EAGER, COMPILE, LOAD, RUN = "setup", "eager", "compile", "load", "run"


def for_each_phase(seconds: float | None) -> dict[str, float]:
    return dict.fromkeys((EAGER, COMPILE, LOAD, RUN), seconds) if seconds else {}
