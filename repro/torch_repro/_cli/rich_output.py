"""Draws on a terminal. Only this module imports `rich`, so import it only where `can_draw_on` says so."""

import datetime
import sys
import time
from collections.abc import Callable, Sequence
from typing import cast

import rich.box
import rich.console
import rich.live
import rich.spinner
import rich.table
import rich.text

from torch_repro._cli.terminal import Table, printable
from torch_repro._progress import Progress


class LiveProgress(Progress):
    """One line that is redrawn in place, with the phase, the size, the trials and the time. Notes go above it."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__(say)
        self._started = time.monotonic()
        self._spinner = rich.spinner.Spinner("dots", style="cyan")
        self._console = rich.console.Console(file=sys.stderr, soft_wrap=True, highlight=False)
        self._live = rich.live.Live(
            console=self._console, get_renderable=self._line, transient=True, redirect_stdout=False
        )

    def set_visible(self, visible: bool) -> None:
        if not visible:
            self._live.stop()
        elif not self._live.is_started:
            # This wraps only if the program has left a line unfinished, which we would otherwise draw over.
            print(" " * self._console.width, end="\r", file=self._console.file, flush=True)
            self._live.start(refresh=True)
            # If we are killed, nothing would bring the cursor back.
            self._console.show_cursor()

    def _line(self) -> rich.text.Text:
        elapsed = datetime.timedelta(seconds=int(time.monotonic() - self._started))
        self._spinner.text = rich.text.Text.assemble((f"{elapsed} ", "dim"), printable(str(self)))
        line = cast(rich.text.Text, self._spinner.render(time.monotonic()))
        line.truncate(self._console.width - 1, overflow="ellipsis")
        return line


def print_layout(layout: Sequence[Table | str]) -> None:
    """Nothing is cut off to fit the width, and no text is read as rich's markup."""
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    for part in layout:
        if isinstance(part, str):
            console.print(part, soft_wrap=True)
            continue
        table = rich.table.Table(
            title=part.title,
            title_justify="left",
            title_style="bold",
            box=rich.box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for column in part.columns:
            table.add_column(column, overflow="fold")
        for row in part.rows:
            table.add_row(*map(printable, row))
        console.print(table)
