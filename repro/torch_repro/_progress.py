"""How a long command says what it is doing."""

from collections.abc import Callable

from torch_repro._words import count


class Progress:
    """What `capture`, `minify` or `analyze` is doing now. `say` gets the notes that the user should read.

    This class shows nothing else. The command line has subclasses, which show the rest as plain lines or live.
    """

    def __init__(self, say: Callable[[str], None] = lambda note: None) -> None:
        self.say = say
        self.phase, self.size, self.trials = "starting", "", 0

    def enter(self, phase: str, size: str | None = None) -> None:
        """Starts the next phase. `size` describes the case that is worked on, if that has changed."""
        self.phase, self.size = phase, self.size if size is None else size

    def count_trial(self) -> None:
        self.trials += 1

    def set_visible(self, visible: bool) -> None:
        """A live line must be hidden while the user's program may be writing to the same terminal."""

    def __str__(self) -> str:
        facts = ", ".join(filter(None, [self.size, count(self.trials, "trial") if self.trials else ""]))
        return f"{self.phase}: {facts}" if facts else self.phase
