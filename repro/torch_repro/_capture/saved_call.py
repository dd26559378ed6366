"""What the collector knows of a call whose inputs are on disk."""

import contextlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_repro._capture.events import SHARED_BLOBS, CallId, Snapshot
from torch_repro._capture.summary import GraphCoverage
from torch_repro._case.inputs import Input
from torch_repro._replay.tasks import NonFiniteValue
from torch_repro._workers.launch import Launch


@dataclass
class SavedCall:
    """One saved call.

    outputs: declares the outputs that the program got.
    repros: its check appends the repro of each failure that it shows, even if another call showed that one first.
    """

    id: CallId
    directory: Path
    launch: Launch
    snapshots: list[Snapshot] = field(default_factory=list)
    outputs: dict[str, Input] | None = None
    backward: bool = False
    compiled_autograd: bool = False
    autotuned: dict[str, dict[str, Any]] = field(default_factory=dict)
    coverage: GraphCoverage | None = None
    non_finite: NonFiniteValue | None = None
    repros: list[Path] = field(default_factory=list)

    @property
    def may_not_wait(self) -> bool:
        """Whether other ranks would wait for its replay, or a worker would take the job's GPU memory."""
        return any(item.ranks > 1 or item.hardware.device != "cpu" for item in self.snapshots)

    def delete(self) -> None:
        """Deletes its blobs. Their shared links stay until the next call is deleted, as that one may reuse them."""
        for blob in self.directory.parent.glob(f"{SHARED_BLOBS}/*"):
            with contextlib.suppress(OSError):
                if blob.stat().st_nlink == 1:
                    blob.unlink()
        shutil.rmtree(self.directory, ignore_errors=True)
