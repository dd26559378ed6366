"""Defines the worker task of `import`, with its options and its result."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._importing.devices import accelerators_in
from torch_repro._importing.sources import Script
from torch_repro._store.blobs import Blobs
from torch_repro._workers.task import Task


@dataclass(frozen=True)
class ReadOptions:
    device: str | None = None
    backend: str | None = None
    save_dir: Path | None = None
    no_save_dir: bool = False

    def needs_gpu(self, script: Script) -> bool:
        if self.device:
            return self.device.startswith("cuda")
        return "cuda" in accelerators_in(script.text)


@dataclass(frozen=True)
class ImportedCase:
    """The case that was read from a script, with the script's own options.

    modules: the user's modules that the case imports, each with the directory that holds it.
    tracing_mode: the script's tracing mode, or empty if it names none.
    """

    case: Case
    notes: tuple[str, ...]
    modules: dict[str, str | None]
    random_data: bool
    strict_accuracy: bool
    check_str: str
    tracing_mode: str = ""


@dataclass(frozen=True)
class ReadScript(Task[ImportedCase]):
    """Runs a script's setup code, and reads a case from it. The case's tensors are saved in `blobs`."""

    script: Script
    request: ReadOptions
    blobs: Blobs

    @property
    def user_code(self) -> Hashable:
        # A script changes its process, so no other task may share that.
        return object()
