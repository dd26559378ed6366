"""What a worker is asked to replay: the text and blobs that are, or would be, on disk."""

from dataclasses import dataclass, replace

from torch_repro._case.case import Case
from torch_repro._case.edit import on_device
from torch_repro._case.inputs import Input
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._replay.verdict import Failure
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Stage, State


@dataclass(frozen=True)
class Subject:
    """`code` stands for the user's code that it loads, which a process cannot unload."""

    source: str
    stage: Stage
    state: State
    blobs: Blobs
    code: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case, blobs: Blobs) -> "Subject":
        return cls(print_case(case), case.stage, case.state, blobs, (*case.imports, *case.prelude))

    def case(self) -> Case:
        case = replace(parse_case(self.source), stage=self.stage, state=self.state)
        gpus = {tensor.device for tensor in case.tensors.values() if tensor.device.startswith("cuda")}
        # A worker sees one GPU, whichever the program's rank had.
        return on_device(case, "cuda:0") if len(gpus) == 1 else case


@dataclass(frozen=True)
class Plan:
    """How far a replay goes. The default is the plain path, with no shortcut.

    accuracy: compare results. `strict` counts an integer that a rounding flipped.
    locate: find where a wrong result starts, which takes one more compilation.
    compiles: it is known to compile and run as recorded, so a random graph is compiled only for comparing.
    builds: False ends the replay before the C++ compiler is called.
    program_outputs: declares the outputs that the program got, to be checked too.
    check_str: an error without this text is another failure.
    recorded: the failure that is looked for. Seeing it again takes less proof than seeing a new one.
    """

    accuracy: bool = True
    strict: bool = False
    locate: bool = True
    compiles: bool = False
    builds: bool = True
    program_outputs: dict[str, Input] | None = None
    check_str: str = ""
    recorded: Failure | None = None
