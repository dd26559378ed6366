"""Runs a program, and writes a repro for each failure of its compiled graphs."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch_repro._capture import events
from torch_repro._capture.account import Account, Skip
from torch_repro._capture.collector import Collector
from torch_repro._capture.inside import SESSION
from torch_repro._capture.options import Options
from torch_repro._capture.program import Program, shell_status
from torch_repro._capture.riders import Rider, with_riders
from torch_repro._capture.torch_variables import take_over


@dataclass(frozen=True)
class Captured:
    """`program_status` is 0 also when the capture itself ended the program."""

    account: Account
    program_status: int

    @property
    def status(self) -> int:
        return self.program_status or self.account.status


def capture(
    command: Sequence[str],
    options: Options,
    say: Callable[[str], None],
    environment: Mapping[str, str] = os.environ,
    riders: Sequence[Rider] = (),
) -> Captured:
    """`riders` start inside the program too."""
    options, environment = take_over(options, environment, say)
    collector = Collector(replace(options, out=options.out.absolute()), say, lambda pids: program.end(pids))
    with collector.listening() as address:
        session = Rider(SESSION, {events.ADDRESS_VARIABLE: str(address)})
        program = Program(command, with_riders(address.parent, [*riders, session], environment))
        status = program.wait()
        collector.status.set_result(status)
    for call in sorted(options.failed_before - collector.ledger.checked_calls):
        collector.ledger.skip(Skip(f"call {call} is one that failed before, and this run did not check it"))
    return Captured(collector.ledger.account, 0 if collector.stopped else shell_status(status))
