"""The driver's end of one worker process."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Hashable, Mapping
from typing import IO, Literal, cast

from torch_repro._failures.phases import SETUP
from torch_repro._logs import log
from torch_repro._workers.channel import Channel
from torch_repro._workers.launch import Launch
from torch_repro._workers.task import Result, Task, WorkerExit

# The limit for each phase of a task. It is far above real use, so that a slow machine gives the same verdict.
DEFAULT_TIMEOUT = 1800.0
_GRACE_SECONDS = 3.0
_LOG_BYTES = 1 << 16

StartMethod = Literal["fork", "persistent"]
# What a worker does before its first task. `cold` only imports, `probed` also runs Inductor's check of the C++
# compiler, and `headers` also prepares for building kernels. `compiled` does one compilation, and `built` does one
# with its C++ headers. `traced` runs only Dynamo. Workers that are `built` also share the C++ compiler's errors.
WarmUp = Literal["cold", "probed", "headers", "compiled", "built", "traced"]


class WorkerProcess:
    """The driver's handle on one worker. `child` is None for a forked worker, whose parent reports its exit."""

    def __init__(
        self, channel: Channel, output: IO[bytes], child: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.channel, self.output, self.child = channel, output, child
        self.pid = child.pid if child else None
        self.user_code: Hashable = None
        self.variables: Mapping[str, str] = {}
        self.used = self.stopped = self.damaged = False

    @classmethod
    def spawn(
        cls,
        launch: Launch,
        start_method: StartMethod,
        warm_up: WarmUp,
        device: str,
        variables: Mapping[str, str],
        gpu: str | None = None,
    ) -> "WorkerProcess":
        """Starts a worker for a type of device. `gpu` is the one GPU that it sees, if not all."""
        ours, theirs = socket.socketpair()
        output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            child = subprocess.Popen(
                launch.command(
                    "torch_repro._torch.worker.server",
                    theirs.fileno(),
                    start_method,
                    warm_up,
                    device,
                    os.getpid(),
                ),
                env=launch.variables(gpu) | dict(variables),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        process = cls(Channel(ours), output, child)
        process.variables = variables
        return process

    def can_run(self, task: Task[Result]) -> bool:
        has_other_code = self.used and self.user_code != task.user_code
        return not has_other_code and task.variables in (None, self.variables)

    def run(self, task: Task[Result], timeouts: Mapping[str, float]) -> Result | WorkerExit[Result]:
        """Sends a task and waits for its result, or for the worker to die or hang.

        An error that the task raises on purpose is raised here too. A bug in our own code raises InternalError.
        """
        self.used, self.user_code = True, task.user_code
        phase, running, provisional = SETUP, (), None
        deadline = time.monotonic() + DEFAULT_TIMEOUT
        try:
            self.channel.send(task)
            while True:
                match self.channel.receive(max(deadline - time.monotonic(), 0.01)):
                    case "started", pid:
                        self.pid = pid
                        if self.stopped:
                            self.signal(signal.SIGTERM)
                    case "phase", phase:
                        deadline = time.monotonic() + timeouts.get(phase, DEFAULT_TIMEOUT)
                    case "running", running:
                        pass
                    case "provisional", provisional:
                        pass
                    case "damaged", _:
                        self.damaged = True
                    case "log", record:
                        log.handle(record)
                    case "returned", result:
                        return cast(Result, result)
                    case "raised", error:
                        raise error
                    case "ended", status:
                        break
        except TimeoutError:
            # The worker's fault handler prints where it was stuck.
            self.signal(signal.SIGABRT)
            with contextlib.suppress(EOFError, TimeoutError):
                self.channel.receive(_GRACE_SECONDS)
            self.signal(signal.SIGKILL)
            status = None
        except (EOFError, ConnectionError):
            status = self.child.wait() if self.child else -signal.SIGKILL
        printed = self.text()
        log.debug(
            "Worker %s ended with status %s in the %s phase. It printed:\n%s",
            self.pid,
            status,
            phase,
            printed,
        )
        return WorkerExit(phase, status, printed, running, provisional)

    def text(self) -> str:
        size = os.fstat(self.output.fileno()).st_size
        return os.pread(self.output.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0)).decode(errors="replace")

    def signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def stop(self) -> None:
        # SIGTERM lets a C++ compiler remove its temporary files.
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
        self.output.close()
