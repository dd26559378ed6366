"""What a worker is asked to replay: the text and blobs that are, or would be, on disk."""

from dataclasses import dataclass, replace

from torch_repro._case.case import Case
from torch_repro._case.edit import on_device
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Stage, State


@dataclass(frozen=True)
class SerializedCase:
    """A case in the form that is sent to a worker.

    `code` identifies the user's code that the case loads, which a process cannot unload.
    """

    source: str
    stage: Stage
    state: State
    blobs: Blobs
    code: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case, blobs: Blobs) -> "SerializedCase":
        return cls(print_case(case), case.stage, case.state, blobs, (*case.imports, *case.prelude))

    def case(self) -> Case:
        case = replace(parse_case(self.source), stage=self.stage, state=self.state)
        gpus = {tensor.device for tensor in case.tensors.values() if tensor.device.startswith("cuda")}
        # A worker sees one GPU, whichever the program's rank had.
        return on_device(case, "cuda:0") if len(gpus) <= 1 and case.device.startswith("cuda") else case
