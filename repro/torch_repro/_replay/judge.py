"""Asks workers for verdicts."""

import math
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch_repro._case.serialized import SerializedCase
from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import EAGER, SETUP
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.manifest import Hardware, Signature
from torch_repro._workers.pool import Job, Pending, WorkerExit, Workers, last_line

# What a fault of the process's own raises. Other signals come from outside, such as the kill for memory.
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS, signal.SIGTRAP)

_MISS_CHANCE = 0.001
_MOST_ATTEMPTS = 50


def submit(
    workers: Workers,
    serialized: SerializedCase,
    replay_options: ReplayOptions,
    timeouts: dict[str, float],
    *,
    alone: bool = False,
) -> Pending:
    """`observation_of` reads the result. With `alone`, its process has run no other job."""
    code = object() if alone else serialized.code
    return workers.submit(
        Job(
            "torch_repro._torch.worker.observe:observe", (serialized, replay_options), timeouts, code, _spoils
        )
    )


def observation_of(result: Observation | WorkerExit) -> Observation:
    if isinstance(result, Observation):
        return result
    if isinstance(result.provisional, Observation):
        return result.provisional
    crashed = result.status is not None and -result.status in CRASH_SIGNALS
    name = signal.Signals(-result.status).name if result.status and result.status < 0 else ""
    how = "hung" if result.status is None else f"died of {name}" if name else f"exited with {result.status}"
    if result.phase == SETUP or (name and not crashed):
        reason = "" if name else f": {messages.without_paths(last_line(result.log))}"
        return Observation("broken", detail=f"The worker {how}{reason}".rstrip(": .") + ".")
    if result.phase == EAGER:
        return Observation("invalid", detail=f"It fails without compiling too: the process {how}.")
    nodes = result.running
    summary = f"The process {how} in the {result.phase} phase"
    kind = "hang" if result.status is None else "crash"
    signature = Signature(result.phase, signal=name)
    return Observation("failed", Failure(kind, signature, summary, summary, (nodes,) if nodes else ()))  # type: ignore[arg-type]


def judge(
    workers: Workers,
    serialized: SerializedCase,
    expected: Failure,
    replay_options: ReplayOptions,
    timeouts: dict[str, float],
    attempts: int = 1,
) -> Verdict:
    """A flaky failure has passed only when every attempt has."""
    for _ in range(attempts):
        verdict = Verdict.of(
            observation_of(submit(workers, serialized, replay_options, timeouts).result()), expected
        )
        if verdict.value != "passed":
            break
    return verdict


def attempts_for(outcomes: Sequence[bool]) -> int:
    """How many tries it takes not to miss a failure that showed in these of its replays."""
    if all(outcomes):
        return 1
    # A small sample flatters the rate.
    rate = max(sum(outcomes) - 1, 0.5) / len(outcomes)
    return min(math.ceil(math.log(_MISS_CHANCE) / math.log(1 - rate)), _MOST_ATTEMPTS)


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


def _spoils(result: Any) -> bool:
    """An error in a kernel may have damaged the GPU's context."""
    if result.failure:
        return bool(result.failure.kind == "runtime_error")
    on_gpu = result.hardware and result.hardware.device != "cpu"
    return bool(result.outcome == "broken" or (result.outcome == "invalid" and on_gpu))
