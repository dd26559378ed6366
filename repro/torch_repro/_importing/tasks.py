"""What the command and its worker tell each other."""

from dataclasses import dataclass
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._importing.devices import accelerators_in
from torch_repro._importing.sources import Script


@dataclass(frozen=True)
class Request:
    device: str | None = None
    backend: str | None = None
    save_dir: Path | None = None
    no_save_dir: bool = False

    def needs_gpu(self, script: Script) -> bool:
        if self.device:
            return self.device.startswith("cuda")
        return "cuda" in accelerators_in(script.text)


@dataclass(frozen=True)
class Reading:
    """`modules` are the user's that it imports, each with the directory that holds it.

    `tracing_mode` is the script's, or empty if it names none.
    """

    case: Case
    notes: tuple[str, ...]
    modules: dict[str, str | None]
    random_data: bool
    strict_accuracy: bool
    check_str: str
    tracing_mode: str = ""
