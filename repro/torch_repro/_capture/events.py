"""What a program's process tells the collector."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch_repro._case.case import Case
from torch_repro._case.inputs import Input
from torch_repro._failures.failure import Failure
from torch_repro._store.manifest import Hardware, Toolchain
from torch_repro._workers.launch import Launch

ADDRESS_VARIABLE = "TORCH_REPRO_CAPTURE"

# Each thread has a mapped file with its graph, call and phase. Writing it costs no system call, and it
# outlives a crash.
SLOT = struct.Struct("qqq")
IDLE, COMPILING, RUNNING, BACKWARD = range(4)


class CallId(NamedTuple):
    """Both count from 1. Compiling a graph is part of its first call."""

    graph: int
    call: int


@dataclass(frozen=True)
class Snapshot:
    """One form of a call. `modules` has the user's modules, each with its root if it is not installed."""

    case: Case
    modules: dict[str, str | None]
    notes: tuple[str, ...]
    settings: dict[str, Any]
    toolchain: Toolchain
    hardware: Hardware
    rank: int | None


@dataclass(frozen=True)
class Hello:
    """Answered with the options and the directory for blobs."""

    pid: int
    launch: Launch


@dataclass(frozen=True)
class Watching:
    slot: Path


@dataclass(frozen=True)
class Compiling:
    graph: int


@dataclass(frozen=True)
class Withdrawn:
    """The backend made Dynamo trace again, so this was no graph."""

    call: CallId


@dataclass(frozen=True)
class Saved:
    """A call's first snapshot is the preferred one."""

    call: CallId
    snapshot: Snapshot
    directory: Path
    replacing: bool = False


@dataclass(frozen=True)
class Returned:
    call: CallId
    outputs: dict[str, Input] | None


@dataclass(frozen=True)
class Differentiating:
    call: CallId
    compiled_autograd: bool


@dataclass(frozen=True)
class Finished:
    """Answered once the call is checked, which bounds the disk that is in use."""

    call: CallId


@dataclass(frozen=True)
class Failed:
    call: CallId
    failure: Failure


@dataclass(frozen=True)
class TracingFailed:
    """`call` has the one operation that the tracer failed on, if it is known, to be tried in eager."""

    reason: str
    call: Snapshot | None


@dataclass(frozen=True)
class Skipped:
    """`unchecked` says that a whole graph, or a failure, went by unchecked."""

    graph: int | None
    reason: str
    unchecked: bool = True
