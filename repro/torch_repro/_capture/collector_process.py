"""Runs the collector in a process of its own for `torch_repro.capture()`, so that it survives a program's crash."""

import contextlib
import os
import signal
import socket
import sys

from torch_repro._capture.collector import Collector
from torch_repro._progress import Progress
from torch_repro._workers.channel import Channel


def main() -> None:
    def say(message: str) -> None:
        with contextlib.suppress(OSError):
            print(f"torch-repro: {message}", file=sys.stderr, flush=True)

    def stop(pids: list[int]) -> None:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    channel.socket.set_inheritable(False)
    collector = Collector(channel.receive(), Progress(say), stop)
    answer: object
    try:
        with collector.listening() as address:
            channel.send(address)
            with contextlib.suppress(EOFError):
                channel.receive()
            collector.checks.status.set_result(None)
        answer = collector.checks.builder.summary
    except OSError as error:
        answer = error
    with contextlib.suppress(OSError):
        channel.send(answer)
