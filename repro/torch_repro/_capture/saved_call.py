"""What the collector knows of a call whose inputs are on disk."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_repro._capture.events import SHARED_BLOBS, CallId, FunctionSnapshot, Snapshot
from torch_repro._capture.summary import GraphCoverage
from torch_repro._case.inputs import Input
from torch_repro._replay.tasks import NonFiniteValue
from torch_repro._workers.launch import Launch


@dataclass
class SavedCall:
    """One saved call.

    function: is set, in place of `snapshots`, for the calls of a compiled function as a whole.
    outputs: declares the outputs that the program got.
    repros: its check appends the repro of each failure that it shows, even if another call showed that one first.
    held_reports: if given, an error of the program's own is not reported, but a function that does so is appended.
    """

    id: CallId
    directory: Path
    launch: Launch
    snapshots: list[Snapshot] = field(default_factory=list)
    function: FunctionSnapshot | None = None
    outputs: dict[str, Input] | None = None
    backward: bool = False
    compiled_autograd: bool = False
    autotuned: dict[str, dict[str, Any]] = field(default_factory=dict)
    coverage: GraphCoverage | None = None
    non_finite: NonFiniteValue | None = None
    repros: list[Path] = field(default_factory=list)
    held_reports: list[Callable[[], None]] | None = None

    @property
    def may_not_wait(self) -> bool:
        """Whether other ranks would wait for its replay, or a worker would take the job's GPU memory."""
        saved: list[Snapshot | FunctionSnapshot] = [*self.snapshots, *filter(None, [self.function])]
        return any(item.ranks > 1 or item.hardware.device != "cpu" for item in saved)

    def delete(self) -> None:
        """Deletes its blobs. Their shared links stay until the next call is deleted, as that one may reuse them."""
        for blob in self.directory.parent.glob(f"{SHARED_BLOBS}/*"):
            with contextlib.suppress(OSError):
                if blob.stat().st_nlink == 1:
                    blob.unlink()
        shutil.rmtree(self.directory, ignore_errors=True)
