"""Implements `torch_repro.capture()`, which captures a `with` block of a program that is already running."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.startup_hooks import capture_hook, variables_for
from torch_repro._capture.summary import CaptureSummary
from torch_repro._errors import ReproError
from torch_repro._workers.channel import Channel
from torch_repro._workers.launch import Launch


@contextlib.contextmanager
def capturing(options: CaptureOptions) -> Iterator[CaptureSummary]:
    """Captures the compiled calls in the block. The summary that it yields is filled in when the block ends."""
    from torch_repro._torch.compat import process
    from torch_repro._torch.hooks import session

    ours, theirs = socket.socketpair()
    with theirs:
        command = Launch().command("torch_repro._capture.collector_process", theirs.fileno())
        collector = subprocess.Popen(
            command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, process_group=0
        )
    with collector, contextlib.closing(Channel(ours)) as channel:
        channel.send(options)
        address = _answer(channel)
        assert isinstance(address, Path)
        variables = variables_for(address.parent, [capture_hook(address)], os.environ)
        earlier = {name: os.environ.get(name) for name in variables}
        summary = CaptureSummary()
        # A graph that is already compiled would never reach the hooks.
        process.reset_compiler()
        os.environ.update(variables)
        try:
            with session.watching(str(address)):
                yield summary
        finally:
            for name, value in earlier.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value
            channel.send(None)
            vars(summary).update(vars(_answer(channel)))


def _answer(channel: Channel) -> object:
    try:
        answer = channel.receive()
    except EOFError:
        raise ReproError("The process that collects repros has died.") from None
    if isinstance(answer, OSError):
        raise ReproError(f"{answer.filename}: {answer.strerror}.")
    return answer
