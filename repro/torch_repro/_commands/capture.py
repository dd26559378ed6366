"""Runs a program, and writes a repro for each failure of its compiled graphs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch_repro._capture.checker import OnCompare
from torch_repro._capture.collector import Collector
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.program import Program, shell_status
from torch_repro._capture.startup_hooks import StartupHook, capture_hook, with_startup_hooks
from torch_repro._capture.summary import CaptureSummary, Skip
from torch_repro._capture.torch_variables import take_over
from torch_repro._progress import Progress


@dataclass(frozen=True)
class Captured:
    """The result of a capture. `program_status` is also 0 when the capture itself ended the program."""

    summary: CaptureSummary
    program_status: int

    @property
    def status(self) -> int:
        return self.program_status or self.summary.status


def capture(
    command: Sequence[str],
    options: CaptureOptions,
    progress: Progress,
    environment: Mapping[str, str] = os.environ,
    startup_hooks: Sequence[StartupHook] = (),
    on_compare: OnCompare | None = None,
) -> Captured:
    """Runs `command` under capture. `startup_hooks` are started in the program besides the capture's own hook."""
    options, environment = take_over(options, environment, progress.say)
    collector = Collector(
        replace(options, out=options.out.absolute()), progress, lambda pids: program.end(pids), on_compare
    )
    with collector.listening() as address:
        hooks = [*startup_hooks, capture_hook(address)]
        program = Program(command, with_startup_hooks(address.parent, hooks, environment))
        status = program.wait()
        collector.checks.status.set_result(status)
    for call in sorted(options.failed_before - collector.checks.builder.checked_calls):
        collector.checks.builder.skip(
            Skip(f"call {call} is one that failed before, and this run did not check it")
        )
    return Captured(collector.checks.builder.summary, 0 if collector.checks.stopped else shell_status(status))
