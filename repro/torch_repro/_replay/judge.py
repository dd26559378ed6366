"""Asks workers for verdicts."""

import signal
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch_repro._case.serialized import SerializedCase
from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import EAGER, SETUP
from torch_repro._failures.retries import retry_flaky
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import Replay
from torch_repro._store.manifest import Hardware, KindName, Signature
from torch_repro._workers.pool import Workers
from torch_repro._workers.task import Task, WorkerExit

# What a fault of the process's own raises. Other signals come from outside, such as the kill for memory.
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS, signal.SIGTRAP)


def observe(workers: Workers, task: Task[Observation], timeouts: Mapping[str, float]) -> Observation:
    """Waits for a replay. A worker that dies or hangs gives an observation too."""
    return observation_of(workers.submit(task, timeouts).result())


def observation_of(result: Observation | WorkerExit[Observation]) -> Observation:
    if isinstance(result, Observation):
        return result
    return result.provisional or explain_exit(result)


def explain_exit(end: WorkerExit[Any]) -> Observation:
    """Whether a worker's end is a crash or a hang of the compiler, the case's own fault, or the machine's."""
    name = signal.Signals(-end.status).name if end.status and end.status < 0 else ""
    ended = f"died of {name}" if name else f"exited with {end.status}"
    how = "hung" if end.status is None else ended
    was_killed = bool(name) and signal.Signals[name] not in CRASH_SIGNALS
    if end.phase == SETUP or was_killed:
        reason = "" if name else f": {messages.without_paths(end.last_line)}"
        return Observation("broken", detail=f"The worker {how}{reason}".rstrip(": .") + ".")
    if end.phase == EAGER:
        return Observation("invalid", detail=f"It fails without compiling too: the process {how}.")
    kind: KindName = "hang" if end.status is None else "crash"
    summary = f"The process {how} in the {end.phase} phase"
    suspects = (end.running,) if end.running else ()
    return Observation("failed", Failure(kind, Signature(end.phase, signal=name), summary, summary, suspects))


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

    return retry_flaky(replay, attempts, Verdict.is_not_a_pass)[-1]


def on_recorded_hardware(verdict: Verdict, recorded: Hardware) -> Verdict:
    """A pass says nothing of a bug that was seen on other hardware."""
    here = verdict.observation.hardware
    if verdict.value != "passed" or not here:
        return verdict
    keys = ("device", "isa") if recorded.device == "cpu" else ("device", "capability")
    for there, ours in ((getattr(recorded, key), getattr(here, key)) for key in keys):
        if there and there != ours:
            return replace(
                verdict, value="unjudged", detail=f"It passes on {ours}, but the bug was seen on {there}."
            )
    return verdict
