"""Capture a torch.compile failure as a build target, and shrink it to a few operations."""

from __future__ import annotations

import os

# Every Python process of a captured program imports this, so it imports next to nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from torch_repro._capture.summary import CaptureSummary
    from torch_repro._torch.loaded_repro import LoadedRepro

__all__ = ["capture", "load"]


def capture(
    out: str | os.PathLike[str] = "repros",
    *,
    stage: str = "auto",
    accuracy: bool = True,
    calls: range = range(0),
    timeout: float | None = None,
    every: int | None = None,
    watch_nan: bool = False,
    defer: bool | None = None,
) -> AbstractContextManager[CaptureSummary]:
    """Captures the failures of what is compiled in a `with` block, as `torch-repro capture` does for a program.

    The `as` value is a summary. Once the block has ended, it has the keys of that command's JSON as attributes.
    """
    from pathlib import Path

    from torch_repro._capture.options import CaptureOptions
    from torch_repro._torch.hooks.capture_block import capturing

    return capturing(
        CaptureOptions(
            Path(out).absolute(),
            stage,
            accuracy,
            calls=calls,
            timeout=timeout,
            every=every,
            watch_nan=watch_nan,
            defer=defer,
        )
    )


def load(path: str | os.PathLike[str]) -> LoadedRepro:
    """Opens a repro directory, so that its graph and inputs can be used in the caller's own process."""
    from pathlib import Path

    from torch_repro._torch.loaded_repro import LoadedRepro

    return LoadedRepro(Path(path))
