"""Asks workers for verdicts."""

import signal
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch_repro._case.serialized import SerializedCase
from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import EAGER, SETUP
from torch_repro._failures.retries import deciding_verdict
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import Replay
from torch_repro._store.manifest import Hardware, KindName, Signature
from torch_repro._workers.pool import Workers
from torch_repro._workers.task import Task, WorkerExit

# The signals that a process's own fault raises. Others come from outside, as from the OOM killer.
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS, signal.SIGTRAP)


def observe(workers: Workers, task: Task[Observation], timeouts: Mapping[str, float]) -> Observation:
    """Waits for a replay. A worker that dies or hangs gives an observation too."""
    return observation_of(workers.submit(task, timeouts).result())


def observation_of(result: Observation | WorkerExit[Observation]) -> Observation:
    if isinstance(result, Observation):
        return result
    return result.provisional or explain_exit(result)


def explain_exit(worker_exit: WorkerExit[Any]) -> Observation:
    """Decides whether a worker's exit is a crash or hang of the compiler, the case's own fault, or the machine's."""
    name = signal.Signals(-worker_exit.status).name if worker_exit.status and worker_exit.status < 0 else ""
    ended = f"died of {name}" if name else f"exited with {worker_exit.status}"
    how = "hung" if worker_exit.status is None else ended
    was_killed = bool(name) and signal.Signals[name] not in CRASH_SIGNALS
    if worker_exit.phase == SETUP or was_killed:
        reason = "" if name else f": {messages.without_paths(worker_exit.last_line)}"
        return Observation("broken", detail=f"The worker {how}{reason}".rstrip(": .") + ".")
    if worker_exit.phase == EAGER:
        return Observation("invalid", detail=f"It fails without compiling too: the process {how}.")
    kind: KindName = "hang" if worker_exit.status is None else "crash"
    summary = f"The process {how} in the {worker_exit.phase} phase"
    suspects = (worker_exit.running,) if worker_exit.running else ()
    return Observation(
        "failed", Failure(kind, Signature(worker_exit.phase, signal=name), summary, summary, suspects)
    )


def judge(
    workers: Workers,
    serialized: SerializedCase,
    expected: Failure,
    replay_options: ReplayOptions,
    timeouts: dict[str, float],
    attempts: int = 1,
) -> Verdict:
    """Replays a case until it fails, `attempts` times at most, and compares that with the expected failure."""

    def replay(attempt: int) -> Verdict:
        return Verdict.of(observe(workers, Replay(serialized, replay_options), timeouts), expected)

    return deciding_verdict(replay, attempts)


def on_recorded_hardware(verdict: Verdict, recorded: Hardware) -> Verdict:
    """Turns a pass into `unjudged` if the bug was seen on other hardware, as the pass then says nothing about it."""
    here = verdict.observation.hardware
    if verdict.value != "passed" or not here:
        return verdict
    keys = ("device", "isa") if recorded.device == "cpu" else ("device", "capability")
    for key in keys:
        there, ours = getattr(recorded, key), getattr(here, key)
        if there and there != ours:
            return replace(
                verdict, value="unjudged", detail=f"It passes on {ours}, but the bug was seen on {there}."
            )
    return verdict
