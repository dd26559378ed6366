"""The two reasons to replay a case again: its failure may be flaky, or the machine may have spoiled the run."""

import math
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from torch_repro._errors import CannotJudge, MachineFault
from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._logs import log

T = TypeVar("T")

_MISS_CHANCE = 0.001
_MOST_ATTEMPTS = 50
# A worker may be killed once or twice, as for memory, without ending the command.
_TRIES_AFTER_MACHINE_FAULTS = 3
# A failure that shows in the first replay is replayed once more, and further only while that is cheap.
_FEWEST_REPEATS, _REPEATS, REPEAT_SECONDS = 1, 4, 3.0
# The most that is spent on measuring how often a flaky failure shows.
_SAMPLES, RETRY_SECONDS = 16, 60.0


def retry_flaky(
    replay: Callable[[int], T], attempts: int, fails: Callable[[T], bool], seconds: float = math.inf
) -> list[T]:
    """Calls `replay(0)`, `replay(1)` and so on until a result `fails`, and gives all the results.

    A flaky failure has passed only if every attempt has. No attempt starts later than `seconds` after the first.
    """
    deadline, results = time.monotonic() + seconds, [replay(0)]
    while not fails(results[-1]) and len(results) < attempts and time.monotonic() < deadline:
        results.append(replay(len(results)))
    return results


def deciding_attempt(replay: Callable[[int], T], attempts: int, verdict_of: Callable[[T], Verdict]) -> T:
    """Calls `replay` as `retry_flaky` does, until a verdict is conclusive, and gives the result that decides.

    That is the last one that is not a pass, if there is one. `verdict_of` reads the verdict from a result.
    """
    results = retry_flaky(replay, attempts, lambda result: verdict_of(result).is_conclusive())
    return max(reversed(results), key=lambda result: verdict_of(result).value != "passed")


def deciding_verdict(replay: Callable[[int], Verdict], attempts: int) -> Verdict:
    """Is `deciding_attempt` for replays that give nothing but their verdict."""
    return deciding_attempt(replay, attempts, lambda verdict: verdict)


def retry_after_machine_faults(action: Callable[[int], T], purpose: str = "") -> T:
    """Calls `action(0)`, and again with the next number while it raises MachineFault.

    A run that the machine spoiled says nothing about the case, and must never change a result. `purpose` goes into
    the final error, as in "Could not record its eager values".
    """
    for attempt in range(_TRIES_AFTER_MACHINE_FAULTS):
        try:
            return action(attempt)
        except MachineFault as fault:
            log.debug("The machine spoiled a run: %s", fault)
            reason = str(fault)
    raise CannotJudge(
        f"Could not {purpose} in {_TRIES_AFTER_MACHINE_FAULTS} tries. {reason}" if purpose else reason
    )


def attempts_for(outcomes: Sequence[bool]) -> int:
    """Gives how many attempts it takes not to miss a flaky failure. `outcomes` says which replays showed it."""
    if all(outcomes):
        return 1
    # A small sample may overestimate the rate.
    rate = max(sum(outcomes) - 1, 0.5) / len(outcomes)
    return min(math.ceil(math.log(_MISS_CHANCE) / math.log(1 - rate)), _MOST_ATTEMPTS)


def sampled(failure: Failure, outcomes: Sequence[bool], replay: Callable[[], Observation]) -> list[bool]:
    """Replays a failure several more times to learn whether it is flaky, and returns which replays showed it.

    `outcomes` are those so far. A replay that the machine spoils ends the sample.
    """
    found, start = list(outcomes), time.monotonic()
    while True:
        most, seconds = (_REPEATS, REPEAT_SECONDS) if all(found) else (_SAMPLES, RETRY_SECONDS)
        out_of_time = len(found) > _FEWEST_REPEATS and time.monotonic() - start > seconds
        if len(found) > most or out_of_time or (seen := replay()).outcome == "broken":
            return found
        found.append(Verdict.of(seen, failure).is_conclusive())
