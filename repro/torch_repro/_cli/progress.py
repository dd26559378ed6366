"""Chooses how the progress of a long command is shown on stderr."""

import contextlib
import sys
from collections.abc import Iterator

from torch_repro._cli.terminal import can_draw_on, print_line, say
from torch_repro._logs import IS_DEBUGGING
from torch_repro._progress import Progress


class _PlainProgress(Progress):
    """One line for each phase, for a log file or a pipe."""

    def enter(self, phase: str, size: str | None = None) -> None:
        super().enter(phase, size)
        print_line(str(self))


@contextlib.contextmanager
def showing_progress(*, visible: bool = True) -> Iterator[Progress]:
    """`visible` says whether a live line shows from the start. The debugging log would scroll through it."""
    if IS_DEBUGGING or not can_draw_on(sys.stderr):
        yield _PlainProgress(say)
        return
    from torch_repro._cli.rich_output import LiveProgress

    progress = LiveProgress(say)
    try:
        progress.set_visible(visible)
        yield progress
    finally:
        progress.set_visible(False)
