"""The main loop of a worker, which is started as `python -c ... DESCRIPTOR START_METHOD WARM_UP DEVICE PARENT`."""

import contextlib
import faulthandler
import gc
import importlib
import logging.handlers
import os
import queue
import resource
import select
import signal
import socket
import sys
import traceback
import warnings
from typing import Any, NoReturn

from torch_repro._errors import InternalError, MachineFault, ReproError
from torch_repro._failures.phases import SETUP
from torch_repro._logs import log
from torch_repro._torch.worker.tracker import tracker
from torch_repro._workers.channel import Channel
from torch_repro._workers.launch import PRELOADED_VARIABLE, die_with_parent
from torch_repro._workers.task import Task


def main() -> None:
    descriptor, start_method, warm_up, device, parent = sys.argv[1:]
    die_with_parent(int(parent))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    warnings.simplefilter("ignore")
    # Imports make little garbage, and collecting it takes a fifth of their time.
    gc.disable()
    _prepare(warm_up, device)
    gc.freeze()
    gc.enable()
    if start_method == "fork":
        _fork_for_each(control)
    else:
        _serve(Channel(control))


def _prepare(warm_up: str, device: str) -> None:
    from torch_repro._torch.compat import gpu

    if device == "cpu":
        gpu.hide()
    from torch_repro._torch.compat import builds, probe, process

    process.import_compiler()
    builds.reuse_errors()
    builds.build_atomically()
    probe.shorten()
    importlib.import_module("torch_repro._torch.worker.handlers")
    # What fails here fails again in the first task, which reports it.
    with contextlib.suppress(Exception):
        for name in os.environ[PRELOADED_VARIABLE].split():
            importlib.import_module(name)
        if warm_up == "traced":
            process.warm_up_dynamo()
        elif device != "cpu":
            if warm_up in ("compiled", "built"):
                process.warm_up_gpu()
        elif warm_up in ("probed", "headers"):
            process.import_lazy_modules()
            probe.run()
            if warm_up == "headers":
                process.prepare_for_kernels()
            process.import_patterns()
        elif warm_up != "cold":
            process.import_lazy_modules()
            process.warm_up(build=warm_up == "built")


class _LogToDriver(logging.handlers.QueueHandler):
    """Sends log records to the driver, as nobody sees what a worker prints."""

    def enqueue(self, record: logging.LogRecord) -> None:
        tracker.send(("log", record))


def _serve(channel: Channel) -> NoReturn:
    from torch_repro._torch.compat import gpu

    # Reading the stack of a thread that is ending can cause a SIGSEGV, which would replace the crash's own signal.
    faulthandler.enable(all_threads=False)
    tracker.send = channel.send
    log.handlers = [_LogToDriver(queue.SimpleQueue())]
    with contextlib.suppress(EOFError, ConnectionError):
        channel.send(("started", os.getpid()))
        while True:
            try:
                answer = _answer(channel.receive())
                if gpu.lost_context():
                    channel.send(("damaged", None))
                channel.send(answer)
            except (EOFError, ConnectionError):
                break
            except Exception:
                # A task or a result that cannot be pickled would otherwise read as a crash of the compiler.
                channel.send(("raised", InternalError(traceback.format_exc())))
    os._exit(0)


def _answer(task: Task[Any]) -> tuple[str, Any]:
    from torch_repro._torch.errors.machine import fault_of_machine_or_gpu

    tracker.enter(SETUP)
    log.debug("Running the task %s.", type(task).__name__)
    try:
        return "returned", task.run()
    except ReproError as error:
        return "raised", error
    except Exception as error:
        fault = fault_of_machine_or_gpu(error)
        return "raised", MachineFault(fault) if fault else InternalError(traceback.format_exc())


def _fork_for_each(control: socket.socket) -> NoReturn:
    """Forks a child for each request on `control`, until that closes or SIGTERM arrives.

    A request is two descriptors: a socket and a log file. The child serves tasks on the socket, and this process
    sends the child's exit status there when it ends.
    """
    children: dict[int, Channel] = {}
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    die_with_parent(os.getppid(), signal.SIGTERM)
    while True:
        if woken in select.select([control, woken], [], [])[0]:
            if signal.SIGTERM in woken.recv(4096):
                break
            _reap(children)
            continue
        _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not descriptors:
            break
        channel, parent = Channel(socket.socket(fileno=descriptors[0])), os.getpid()
        channel.socket.set_inheritable(False)
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            os.setpgid(0, 0)
            die_with_parent(parent)
            for unused in (control, woken, waker, *(other.socket for other in children.values())):
                unused.close()
            os.dup2(descriptors[1], 1)
            os.dup2(descriptors[1], 2)
            try:
                _serve(channel)
            finally:
                os._exit(1)
        os.close(descriptors[1])
        children[pid] = channel
    for pid in children:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGTERM)
    os._exit(0)


def _reap(children: dict[int, Channel]) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with contextlib.closing(children.pop(pid)) as channel, contextlib.suppress(OSError):
                channel.send(("ended", os.waitstatus_to_exitcode(status)))
