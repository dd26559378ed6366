"""The events that each of the program's processes sends to the collector."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch_repro._capture.summary import Uncompiled
from torch_repro._case.case import Case
from torch_repro._case.inputs import Input
from torch_repro._failures.failure import Failure
from torch_repro._replay.tasks import NonFiniteValue
from torch_repro._source.case import SourceCase
from torch_repro._store.manifest import Hardware, Toolchain
from torch_repro._workers.launch import Launch

ADDRESS_VARIABLE = "TORCH_REPRO_CAPTURE"
# A directory beside those of the calls, with a hard link to each blob. So unchanged weights are written once.
SHARED_BLOBS = "shared"

# Each thread has a slot: a memory-mapped file that holds its current graph, call and activity. Writing to it costs
# no system call, and it outlives a crash.
SLOT = struct.Struct("qqq")
IDLE, COMPILING, RUNNING, BACKWARD = range(4)
# Each process counts its calls in such a file too, with one 64-bit counter for each graph. Graphs with higher numbers
# share counter 0.
COUNTERS = 4096


class CallId(NamedTuple):
    """Identifies one call of one graph. Both count from 1, and compiling a graph is part of its first call."""

    graph: int
    call: int


@dataclass(frozen=True)
class Snapshot:
    """A call as it was saved at one stage (its Dynamo graph or its ATen graph), with the process's environment.

    `modules` maps each of the user's modules to its import root, or to None if it is installed.
    """

    case: Case
    modules: dict[str, str | None]
    notes: tuple[str, ...]
    settings: dict[str, Any]
    toolchain: Toolchain
    hardware: Hardware
    rank: int | None
    ranks: int


@dataclass(frozen=True)
class Hello:
    """A process has connected. The collector answers with the options and the directory for blobs."""

    pid: int
    launch: Launch


@dataclass(frozen=True)
class Watching:
    slot: Path


@dataclass(frozen=True)
class Counting:
    counters: Path


@dataclass(frozen=True)
class Compiling:
    """A graph is about to be compiled. `name` and `source` are those of the function that it was traced from."""

    graph: int
    name: str
    source: str
    rank: int | None


@dataclass(frozen=True)
class RanInEager:
    what: Uncompiled


@dataclass(frozen=True)
class Withdrawn:
    """The backend made Dynamo trace again, so the graph that was announced does not count."""

    call: CallId


@dataclass(frozen=True)
class Saved:
    """A snapshot of a call has been written. A call's first snapshot is the preferred one."""

    call: CallId
    snapshot: Snapshot
    directory: Path
    replacing: bool = False


@dataclass(frozen=True)
class Returned:
    call: CallId
    outputs: dict[str, Input] | None


@dataclass(frozen=True)
class Received:
    """A call's collectives have returned. `case` has their results as inputs, and replaces the preferred snapshot's."""

    call: CallId
    case: Case


@dataclass(frozen=True)
class Autotuned:
    """The configs that the autotuner has chosen for Triton kernels that a call ran, by the kernel's name."""

    call: CallId
    configs: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class SawNonFinite:
    call: CallId
    value: NonFiniteValue


@dataclass(frozen=True)
class Settle:
    """Asks for every check so far to be finished. The answer lists this process's repros since it last asked."""


@dataclass(frozen=True)
class Differentiating:
    call: CallId
    compiled_autograd: bool


@dataclass(frozen=True)
class Finished:
    """A call is ready to check.

    Unless checks are deferred, the collector answers only once it has been checked, which bounds the disk in use.
    """

    call: CallId


@dataclass(frozen=True)
class Failed:
    """A call raised. With `is_suspect`, a GPU reported a fault late, which any earlier kernel may have had.

    With `in_function`, a `CheckFunction` may follow, which may find that the program would have caught the error.
    """

    call: CallId
    failure: Failure
    is_suspect: bool = False
    in_function: bool = False


@dataclass(frozen=True)
class TracingFailed:
    """Dynamo or torch.export raised. `call` holds the operation that it failed on, if known, to be tried in eager.

    With `in_function`, a `CheckFunction` may follow, and this is reported only if that makes no repro.
    """

    reason: str
    call: Snapshot | None
    in_function: bool = False


@dataclass(frozen=True)
class FunctionSnapshot:
    """Some calls of a compiled function as a whole, with the process's environment.

    calls: their numbers, counted from 1.
    directories: those of its blobs.
    seconds: how long the calls took in the program, which bounds their replay.
    modules: as for `Snapshot`. The only ones of the user's are those of custom operators.
    """

    case: SourceCase
    calls: tuple[int, ...]
    directories: tuple[Path, ...]
    seconds: float
    modules: dict[str, str | None]
    notes: tuple[str, ...]
    toolchain: Toolchain
    hardware: Hardware
    rank: int | None
    ranks: int


@dataclass(frozen=True)
class CallingFunction:
    """A compiled function is called for the first time. `function` numbers it within its process."""

    function: int
    name: str
    source: str
    rank: int | None


@dataclass(frozen=True)
class FunctionSaved:
    """These calls are to be checked when the process ends, unless a later event for the function comes first."""

    function: int
    snapshot: FunctionSnapshot


@dataclass(frozen=True)
class CheckFunction:
    """Asks for a check of these calls now. Unless checks are deferred, the collector answers once it is done.

    `snapshot` is a reason in words if they could not be saved. `error` is the type of what the last call raised, or of
    what Dynamo raised and `suppress_errors` hid. The directory `spent` is deleted afterwards.
    """

    function: int
    snapshot: FunctionSnapshot | str
    error: str = ""
    spent: Path | None = None


@dataclass(frozen=True)
class FunctionEnded:
    """The call of a compiled function has ended, inside which an error was reported."""


@dataclass(frozen=True)
class Skipped:
    """Something was not checked. `unchecked` is true for a whole graph or a failure: the capture cannot pass."""

    graph: int | None
    reason: str
    unchecked: bool = True
