"""Runs tasks in other processes, so that a crash or a hang costs only one task."""

import contextlib
import queue
import socket
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Generic, Self

from torch_repro._errors import CannotJudge, InternalError
from torch_repro._failures.phases import SETUP
from torch_repro._logs import log
from torch_repro._store.files import scratch
from torch_repro._workers.channel import Channel
from torch_repro._workers.launch import Launch
from torch_repro._workers.process import StartMethod, WarmUp, WorkerProcess
from torch_repro._workers.task import Result, Task, WorkerExit


class Pending(Generic[Result]):
    """A submitted task. `result` waits for its result, or for a `WorkerExit` if its worker dies or hangs."""

    def __init__(self) -> None:
        self.future: Future[Result | WorkerExit[Result]] = Future()
        self.process: WorkerProcess | None = None
        self.cancelled = False

    def result(self, timeout: float | None = None) -> Result | WorkerExit[Result]:
        return self.future.result(timeout)

    def cancel(self) -> None:
        self.cancelled = True
        # A long-lived worker costs more to replace than to wait for.
        if not self.future.cancel() and (process := self.process) and not process.child:
            process.stop()


@dataclass
class _Slot:
    """A place for one long-lived worker. `spare` is the next one, which warms up while this one works."""

    gpu: str | None
    process: WorkerProcess | None = None
    spare: WorkerProcess | None = None


class Workers:
    """A pool that runs up to `count` tasks at a time in worker processes.

    The start method `fork` forks a warm process for each task. A process that has started CUDA cannot be forked, so
    `persistent` keeps one process in each of `count` slots, and replaces it after a fault. Only workers with `gpus`
    see a GPU. `variables` are those that the tasks are expected to ask for.

    Workers die with the thread that made this object.
    """

    def __init__(
        self,
        launch: Launch,
        start_method: StartMethod,
        count: int,
        warm_up: WarmUp,
        *,
        gpus: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.count = count
        self._files = contextlib.ExitStack()
        if warm_up == "built":
            launch = replace(launch, failed_builds=self._files.enter_context(scratch()))
        self._launch, self._warm_up = launch, warm_up
        self._device, self._variables = "cuda" if gpus else "cpu", variables or {}
        self._threads = ThreadPoolExecutor(count)
        self._lock = threading.Lock()
        self._open: set[WorkerProcess] = set()
        self._closed = False
        self._slots: queue.SimpleQueue[_Slot] = queue.SimpleQueue()
        self._parent: WorkerProcess | None = None
        if start_method == "fork":
            self._parent = self._register(WorkerProcess.spawn(launch, start_method, warm_up, "cpu", {}))
        else:
            devices = launch.gpus() if gpus and count > 1 else []
            for slot in range(count):
                gpu = devices[slot % len(devices)] if devices else None
                self._slots.put(_Slot(gpu, self._spawn(gpu, self._variables)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def submit(self, task: Task[Result], timeouts: Mapping[str, float] | None = None) -> Pending[Result]:
        """Starts a task. `timeouts` has the seconds that each phase may take before the worker counts as hung."""
        pending = Pending[Result]()
        run = self._run_in_fork if self._parent else self._run_in_slot
        pending.future = self._threads.submit(run, task, timeouts or {}, pending)
        return pending

    def call(self, task: Task[Result]) -> Result:
        """Runs a task whose worker dies only on a broken machine, and raises CannotJudge if it does."""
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
        self._files.close()

    def _register(self, process: WorkerProcess) -> WorkerProcess:
        with self._lock:
            self._open.add(process)
            if self._closed:
                process.stop()
        return process

    def _discard(self, process: WorkerProcess) -> None:
        with self._lock:
            self._open.discard(process)
        process.close()

    def _run_in_fork(
        self, task: Task[Result], timeouts: Mapping[str, float], pending: Pending[Result]
    ) -> Result | WorkerExit[Result]:
        assert self._parent and self._parent.child
        ours, theirs = socket.socketpair()
        process = pending.process = self._register(WorkerProcess(Channel(ours), tempfile.TemporaryFile()))  # noqa: SIM115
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

    def _run_in_slot(
        self, task: Task[Result], timeouts: Mapping[str, float], pending: Pending[Result]
    ) -> Result | WorkerExit[Result]:
        slot, spoiled = self._slots.get(), True
        try:
            process = pending.process = self._process_for(task, slot)
            result = process.run(task, timeouts)
            spoiled = isinstance(result, WorkerExit) or process.damaged or task.spoils_worker(result)
            return result
        finally:
            if spoiled and slot.process:
                self._discard(slot.process)
                slot.process = None
            self._slots.put(slot)

    def _process_for(self, task: Task[Result], slot: _Slot) -> WorkerProcess:
        if slot.process and slot.process.can_run(task):
            return slot.process
        variables = self._variables if task.variables is None else task.variables
        spare = slot.spare if slot.spare and slot.spare.can_run(task) else None
        for process in (slot.process, None if spare else slot.spare):
            if process:
                self._discard(process)
        slot.process = spare or self._spawn(slot.gpu, variables)
        # A fault that has come once comes in most trials, and starting CUDA takes far longer than a trial.
        slot.spare = self._spawn(slot.gpu, variables) if self._device != "cpu" else None
        return slot.process

    def _spawn(self, gpu: str | None, variables: Mapping[str, str]) -> WorkerProcess:
        return self._register(
            WorkerProcess.spawn(self._launch, "persistent", self._warm_up, self._device, variables, gpu)
        )
