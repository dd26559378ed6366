"""Finds out whether a case still has the failure. Answers are cached, counted, and taken in a fixed order."""

import collections
import hashlib
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from torch_repro._errors import CannotJudge, DoesNotFail
from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import deciding_verdict, retry_after_machine_faults
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._search.domain import Domain, PendingReplay, SearchStopped
from torch_repro._search.journal import Journal
from torch_repro._search.passes import Case, View

T = TypeVar("T")


@dataclass
class ReductionProblem(Generic[Case, View]):
    """Gives verdicts on cases, from the journal if it has them and otherwise from the oracle.

    `max_queries` limits the replays that the journal did not have. `others` collects each different failure that
    turned up, with the simplest case that showed it.
    """

    domain: Domain[Case, View]
    journal: Journal = field(default_factory=Journal)
    max_queries: int | None = None
    attempts: int = 1
    on_trial: Callable[[], None] = lambda: None
    queries: int = 0
    new_queries: int = 0
    others: list[tuple[Failure, Case]] = field(default_factory=list)
    _counted: set[str] = field(default_factory=set)
    _scope: str = ""

    def start_again(self, scope: str, attempts: int) -> None:
        """Starts afresh once the oracle judges in another way. `scope` keeps its answers apart in the journal."""
        self._scope, self.attempts, self.others = scope, attempts, []

    def verdict(self, case: Case, expected: Failure, *, trial: str = "") -> Verdict:
        """Judges one case. Passing a new `trial` label replays a case whose verdict is already cached."""
        return self._verdict(case, self._key(case) + trial, expected, None)

    def verdicts(
        self,
        items: Iterable[T],
        case_of: Callable[[T], Case],
        expected: Failure,
        wanted: Callable[[T], bool] = lambda item: True,
        trial_of: Callable[[T], str] = lambda item: "",
    ) -> Generator[tuple[T, Verdict], None, None]:
        """Yields each item with the verdict on its case, in order.

        Later cases are replayed ahead of time to keep the workers busy. Answers that the caller never reaches are
        discarded, so the number of workers changes nothing. `wanted` is checked again when an item's turn comes.
        """
        ahead: collections.deque[tuple[T, str, PendingReplay | None]] = collections.deque()
        pending = filter(wanted, items)
        lookahead = 2 * self.domain.oracle.width - 1

        def has_room() -> bool:
            # While a replay is awaited, the known answers behind it must not leave the other workers idle.
            replays = [replay is not None for _, _, replay in ahead]
            return (sum(replays) if replays and replays[0] else len(replays)) < lookahead

        try:
            while True:
                for item in pending if has_room() else ():
                    key = self._key(case_of(item)) + trial_of(item)
                    known = _attempt_key(key, 0) in self.journal.answers or any(
                        key == entry[1] for entry in ahead
                    )
                    ahead.append((item, key, None if known else self.domain.oracle.ask(case_of(item))))
                    if not has_room():
                        break
                if not ahead:
                    return
                item, key, replay = ahead[0]
                if wanted(item):
                    yield item, self._verdict(case_of(item), key, expected, replay)
                elif replay:
                    replay.cancel()
                ahead.popleft()
        finally:
            for _, _, replay in reversed(ahead):
                if replay:
                    replay.cancel()

    def _key(self, case: Case) -> str:
        return self._scope + hashlib.sha256(self.domain.text_of(case).encode()).hexdigest()[:24]

    def _verdict(self, case: Case, key: str, expected: Failure, replay: PendingReplay | None) -> Verdict:
        def judge(attempt: int) -> Verdict:
            return Verdict.of(
                self._answer(case, _attempt_key(key, attempt), None if attempt else replay), expected
            )

        verdict = deciding_verdict(judge, self.attempts)
        if verdict.value == "different" and verdict.failure:
            self._note_other(verdict.failure, case)
        return verdict

    def _answer(self, case: Case, key: str, replay: PendingReplay | None) -> Observation:
        def wait(attempt: int) -> Observation:
            pending = replay if replay and not attempt else self.domain.oracle.ask(case)
            return pending.answer().unless_broken()

        if key not in self.journal.answers:
            if self.max_queries is not None and self.new_queries >= self.max_queries:
                raise SearchStopped
            self.journal.add(key, retry_after_machine_faults(wait))
            self.new_queries += 1
        if key not in self._counted:
            self._counted.add(key)
            self.queries += 1
            self.on_trial()
        return self.journal.answers[key]

    def _note_other(self, failure: Failure, case: Case) -> None:
        for index, (known, simplest) in enumerate(self.others):
            if known.is_same(failure):
                if self.domain.complexity(case) < self.domain.complexity(simplest):
                    self.others[index] = (failure, case)
                return
        self.others.append((failure, case))


def require_reproduced(verdict: Verdict) -> None:
    if verdict.value == "passed":
        raise DoesNotFail("The repro no longer fails, so there is nothing to shrink.")
    if verdict.value == "different":
        raise DoesNotFail(f"The repro no longer has the recorded failure, but another: {verdict.detail}.")
    if verdict.value != "reproduced":
        raise CannotJudge(verdict.detail)


def _attempt_key(key: str, attempt: int) -> str:
    return f"{key}.{attempt}"
