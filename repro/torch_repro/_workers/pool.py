"""Runs tasks in other processes, so that a crash or a hang costs only one task."""

import contextlib
import queue
import socket
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Self

from torch_repro._errors import CannotJudge, InternalError
from torch_repro._failures.phases import SETUP
from torch_repro._logs import log
from torch_repro._workers.channel import Channel
from torch_repro._workers.launch import Launch
from torch_repro._workers.process import StartMethod, WarmUp, WorkerProcess
from torch_repro._workers.task import Result, Task, WorkerExit


class Pending(Generic[Result]):
    """A task's result, or its `WorkerExit`, once it is there."""

    def __init__(self) -> None:
        self.future: Future[Result | WorkerExit[Result]] = Future()
        self.process: WorkerProcess | None = None
        self.cancelled = False

    def result(self, timeout: float | None = None) -> Result | WorkerExit[Result]:
        return self.future.result(timeout)

    def cancel(self) -> None:
        self.cancelled = True
        # A long-lived worker is dearer to replace than to wait for.
        if not self.future.cancel() and (process := self.process) and not process.child:
            process.stop()


class Workers:
    """`fork` forks a warm process for each task. `persistent` keeps one process for each of `count` lanes and
    replaces it after a fault, as a process that has started CUDA cannot be forked.

    Workers die with the thread that made this object.
    """

    def __init__(
        self, launch: Launch, start_method: StartMethod, count: int, warm_up: WarmUp, *, gpus: bool = False
    ) -> None:
        self.count = count
        self._launch, self._warm_up = launch, warm_up
        self._threads = ThreadPoolExecutor(count)
        self._lock = threading.Lock()
        self._open: set[WorkerProcess] = set()
        self._closed = False
        self._lanes: queue.SimpleQueue[tuple[str | None, WorkerProcess | None]] = queue.SimpleQueue()
        self._parent = (
            self._opened(WorkerProcess.spawn(launch, start_method, warm_up))
            if start_method == "fork"
            else None
        )
        devices: list[str | None] = [*launch.gpus()] if gpus and count > 1 else []
        for lane in range(0 if self._parent else count):
            gpu = devices[lane % len(devices)] if devices else None
            self._lanes.put((gpu, self._opened(WorkerProcess.spawn(launch, start_method, warm_up, gpu))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def submit(self, task: Task[Result], timeouts: Mapping[str, float] | None = None) -> Pending[Result]:
        """`timeouts` has the seconds that each phase may take before the worker counts as hung."""
        pending = Pending[Result]()
        run = self._in_fork if self._parent else self._in_lane
        pending.future = self._threads.submit(run, task, timeouts or {}, pending)
        return pending

    def call(self, task: Task[Result]) -> Result:
        """Waits for a task whose worker dies only on a broken machine."""
        result = self.submit(task).result()
        if isinstance(result, WorkerExit):
            raise CannotJudge(f"A worker failed: {result.last_line or f'status {result.status}'}")
        return result

    def try_call(self, task: Task[Result], timeouts: Mapping[str, float]) -> Result | None:
        """Waits for a task that the caller can do without. Gives None if the worker died, or met a bug of ours."""
        try:
            result = self.submit(task, timeouts).result()
        except InternalError as error:
            log.warning("torch-repro: Going on without the step %s. %s", type(task).__name__, error)
            return None
        return None if isinstance(result, WorkerExit) else result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            processes = list(self._open)
        for process in processes:
            process.stop()
        self._threads.shutdown(cancel_futures=True)
        for process in list(self._open):
            self._discard(process)

    def _opened(self, process: WorkerProcess) -> WorkerProcess:
        with self._lock:
            self._open.add(process)
            if self._closed:
                process.stop()
        return process

    def _discard(self, process: WorkerProcess) -> None:
        with self._lock:
            self._open.discard(process)
        process.close()

    def _in_fork(
        self, task: Task[Result], timeouts: Mapping[str, float], pending: Pending[Result]
    ) -> Result | WorkerExit[Result]:
        assert self._parent and self._parent.child
        ours, theirs = socket.socketpair()
        process = pending.process = self._opened(WorkerProcess(Channel(ours), tempfile.TemporaryFile()))  # noqa: SIM115
        try:
            with theirs, contextlib.suppress(ConnectionError):
                descriptors = [theirs.fileno(), process.output.fileno()]
                socket.send_fds(self._parent.channel.socket, [b"."], descriptors)
            process.stopped |= pending.cancelled
            result = process.run(task, timeouts)
            if isinstance(result, WorkerExit) and not process.pid:
                return WorkerExit(SETUP, result.status, self._parent.text())
            return result
        finally:
            self._discard(process)

    def _in_lane(
        self, task: Task[Result], timeouts: Mapping[str, float], pending: Pending[Result]
    ) -> Result | WorkerExit[Result]:
        gpu, process = self._lanes.get()
        spoiled = True
        try:
            if process and process.used and process.user_code != task.user_code:
                self._discard(process)
                process = None
            process = process or self._opened(
                WorkerProcess.spawn(self._launch, "persistent", self._warm_up, gpu)
            )
            pending.process = process
            result = process.run(task, timeouts)
            spoiled = isinstance(result, WorkerExit) or task.spoils_worker(result)
            return result
        finally:
            if spoiled and process:
                self._discard(process)
            self._lanes.put((gpu, None if spoiled else process))
