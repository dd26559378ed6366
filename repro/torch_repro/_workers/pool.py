"""Runs jobs in other processes, so that a crash or a hang costs one job."""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, Any, Literal, Self

from torch_repro._errors import CannotJudge
from torch_repro._failures.phases import SETUP
from torch_repro._workers.channel import Channel
from torch_repro._workers.launch import Launch

# For each phase of a job. Far above real use, as the verdict of a slow machine must not differ.
DEFAULT_TIMEOUT = 1800.0
_GRACE_SECONDS = 3.0
_LOG_BYTES = 1 << 16

StartMethod = Literal["fork", "persistent"]
# What a worker has done before its first job: imports, Inductor's check of the C++ compiler too, one
# compilation, or one with its C++ headers.
WarmUp = Literal["cold", "probed", "compiled", "built"]


@dataclass(frozen=True)
class Job:
    """`function` is `module:name`. Jobs with different `code` never share a process, nor does one that is
    `spoiling`: given the result, it says whether the process may be damaged.
    """

    function: str
    arguments: tuple[Any, ...] = ()
    timeouts: dict[str, float] = field(default_factory=dict)
    code: Hashable = None
    spoiling: Callable[[Any], bool] = lambda result: False


@dataclass(frozen=True)
class WorkerExit:
    """A job that gave no result. `status` is negative for a signal, and None after a timeout.

    `running` has the nodes of the kernel that it was in.
    """

    phase: str
    status: int | None
    log: str
    running: tuple[str, ...] = ()
    provisional: Any = None


class _Process:
    """One end of a worker's socket. `child` is None for a fork, whose parent says how it ended."""

    def __init__(
        self, channel: Channel, log: IO[bytes], child: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.channel, self.log, self.child = channel, log, child
        self.pid = child.pid if child else None
        self.code: Hashable = None
        self.used = self.stopped = False

    @classmethod
    def spawn(cls, launch: Launch, kind: StartMethod, warm_up: WarmUp, gpu: str | None = None) -> "_Process":
        ours, theirs = socket.socketpair()
        log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            child = subprocess.Popen(
                launch.command(
                    "torch_repro._torch.worker.server", theirs.fileno(), kind, warm_up, os.getpid()
                ),
                env=launch.variables(gpu),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        return cls(Channel(ours), log, child)

    def run(self, job: Job) -> Any:
        self.used, self.code = True, job.code
        phase, running, provisional = SETUP, (), None
        deadline = time.monotonic() + DEFAULT_TIMEOUT
        try:
            self.channel.send((job.function, job.arguments))
            while True:
                match self.channel.receive(max(deadline - time.monotonic(), 0.01)):
                    case "started", pid:
                        self.pid = pid
                        if self.stopped:
                            self.signal(signal.SIGTERM)
                    case "phase", phase:
                        deadline = time.monotonic() + job.timeouts.get(phase, DEFAULT_TIMEOUT)
                    case "running", running:
                        pass
                    case "provisional", provisional:
                        pass
                    case "returned", result:
                        return result
                    case "refused", error:
                        raise error
                    case "raised", text:
                        return WorkerExit(SETUP, 1, text)
                    case "ended", status:
                        return WorkerExit(phase, status, self.text(), running, provisional)
        except TimeoutError:
            # The worker's fault handler prints where it was stuck.
            self.signal(signal.SIGABRT)
            with contextlib.suppress(EOFError, TimeoutError):
                self.channel.receive(_GRACE_SECONDS)
            self.signal(signal.SIGKILL)
            return WorkerExit(phase, None, self.text(), running, provisional)
        except (EOFError, ConnectionError):
            return WorkerExit(
                phase, self.child.wait() if self.child else -signal.SIGKILL, self.text(), running, provisional
            )

    def text(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0)).decode(errors="replace")

    def signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def stop(self) -> None:
        """SIGTERM lets a C++ compiler remove its half-written output from the shared cache."""
        self.stopped = True
        self.signal(signal.SIGTERM)

    def close(self) -> None:
        self.stop()
        self.channel.close()
        if self.child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(_GRACE_SECONDS)
            self.child.kill()
            self.child.wait()
        self.log.close()


class Pending:
    """A job's result, or its `WorkerExit`, once it is there."""

    def __init__(self) -> None:
        self.future: Future[Any] = Future()
        self.process: _Process | None = None
        self.cancelled = False

    def result(self, timeout: float | None = None) -> Any:
        return self.future.result(timeout)

    def cancel(self) -> None:
        self.cancelled = True
        # A long-lived worker is dearer to replace than to wait for.
        if not self.future.cancel() and (process := self.process) and not process.child:
            process.stop()


class Workers:
    """`fork` forks a warm process for each job. `persistent` keeps one process for each of `count` lanes and
    replaces it after a fault, as a process that has started CUDA cannot be forked.

    Workers die with the thread that made this object.
    """

    def __init__(
        self, launch: Launch, kind: StartMethod, count: int, warm_up: WarmUp, *, gpus: bool = False
    ) -> None:
        self.count = count
        self._launch, self._warm_up = launch, warm_up
        self._threads = ThreadPoolExecutor(count)
        self._lock = threading.Lock()
        self._open: set[_Process] = set()
        self._closed = False
        self._lanes: queue.SimpleQueue[tuple[str | None, _Process | None]] = queue.SimpleQueue()
        self._parent = self._opened(_Process.spawn(launch, kind, warm_up)) if kind == "fork" else None
        devices: list[str | None] = [*launch.gpus()] if gpus and count > 1 else []
        for lane in range(0 if self._parent else count):
            gpu = devices[lane % len(devices)] if devices else None
            self._lanes.put((gpu, self._opened(_Process.spawn(launch, kind, warm_up, gpu))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def submit(self, job: Job) -> Pending:
        pending = Pending()
        pending.future = self._threads.submit(self._in_fork if self._parent else self._in_lane, job, pending)
        return pending

    def call(self, job: Job) -> Any:
        """For a job that only a broken machine makes die."""
        result = self.submit(job).result()
        if isinstance(result, WorkerExit):
            raise CannotJudge(f"A worker failed: {last_line(result.log) or f'status {result.status}'}")
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            processes = list(self._open)
        for process in processes:
            process.stop()
        self._threads.shutdown(cancel_futures=True)
        for process in list(self._open):
            self._discard(process)

    def _opened(self, process: _Process) -> _Process:
        with self._lock:
            self._open.add(process)
            if self._closed:
                process.stop()
        return process

    def _discard(self, process: _Process) -> None:
        with self._lock:
            self._open.discard(process)
        process.close()

    def _in_fork(self, job: Job, pending: Pending) -> Any:
        assert self._parent and self._parent.child
        ours, theirs = socket.socketpair()
        process = pending.process = self._opened(_Process(Channel(ours), tempfile.TemporaryFile()))  # noqa: SIM115
        try:
            with theirs, contextlib.suppress(ConnectionError):
                descriptors = [theirs.fileno(), process.log.fileno()]
                socket.send_fds(self._parent.channel.socket, [b"."], descriptors)
            process.stopped |= pending.cancelled
            result = process.run(job)
            if isinstance(result, WorkerExit) and not process.pid:
                return WorkerExit(SETUP, result.status, self._parent.text())
            return result
        finally:
            self._discard(process)

    def _in_lane(self, job: Job, pending: Pending) -> Any:
        gpu, process = self._lanes.get()
        spoiled = True
        try:
            if process and process.used and process.code != job.code:
                self._discard(process)
                process = None
            process = process or self._opened(_Process.spawn(self._launch, "persistent", self._warm_up, gpu))
            pending.process = process
            result = process.run(job)
            spoiled = isinstance(result, WorkerExit) or job.spoiling(result)
            return result
        finally:
            if spoiled and process:
                self._discard(process)
            self._lanes.put((gpu, None if spoiled else process))


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
