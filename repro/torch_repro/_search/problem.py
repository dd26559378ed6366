"""Whether a case still has the failure. Answers are remembered, counted, and taken in a fixed order."""

import collections
import hashlib
import itertools
import json
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from torch_repro._case.case import Case
from torch_repro._case.printer import print_case
from torch_repro._errors import CannotJudge
from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._reduce.graph.oracle import TRIES_WHEN_BROKEN, Oracle, Question, SearchStopped
from torch_repro._reduce.graph.order import complexity
from torch_repro._search.journal import Journal
from torch_repro._store import schema

T = TypeVar("T")


@dataclass
class Problem:
    """`max_queries` bounds the verdicts that the journal did not have. `others` has the other failures met."""

    oracle: Oracle
    journal: Journal = field(default_factory=Journal)
    max_queries: int | None = None
    attempts: int = 1
    queries: int = 0
    new_queries: int = 0
    others: list[tuple[Failure, Case]] = field(default_factory=list)
    _counted: set[str] = field(default_factory=set)
    _scope: str = ""

    def start_again(self, scope: str, attempts: int) -> None:
        """For an oracle that now judges in another way. The journal keeps the answers of both ways apart."""
        self._scope, self.attempts, self.others = scope, attempts, []

    def verdict(self, case: Case, expected: Failure, *, trial: str = "") -> Verdict:
        """Another `trial` replays the same case anew."""
        return self._verdict(case, self._scope + _identity(case) + trial, expected, None)

    def verdicts(
        self,
        items: Iterable[T],
        case_of: Callable[[T], Case],
        expected: Failure,
        wanted: Callable[[T], bool] = lambda item: True,
        trial_of: Callable[[T], str] = lambda item: "",
    ) -> Generator[tuple[T, Verdict], None, None]:
        """Asks ahead to keep the workers busy, and forgets what was not waited for, so that their number changes
        nothing. `wanted` is asked again when an item's turn comes.
        """
        ahead: collections.deque[tuple[T, str, Question | None]] = collections.deque()
        pending, width = filter(wanted, items), 2 * self.oracle.width - 1
        try:
            while True:
                for item in itertools.islice(pending, width - len(ahead)):
                    key = self._scope + _identity(case_of(item)) + trial_of(item)
                    known = _attempt(key, 0) in self.journal.answers or any(
                        key == entry[1] for entry in ahead
                    )
                    ahead.append((item, key, None if known else self.oracle.ask(case_of(item))))
                if not ahead:
                    return
                item, key, question = ahead[0]
                if wanted(item):
                    yield item, self._verdict(case_of(item), key, expected, question)
                elif question:
                    question.cancel()
                ahead.popleft()
        finally:
            for _, _, question in reversed(ahead):
                if question:
                    question.cancel()

    def _verdict(self, case: Case, key: str, expected: Failure, question: Question | None) -> Verdict:
        for attempt in range(self.attempts):
            verdict = Verdict.of(
                self._answer(case, _attempt(key, attempt), None if attempt else question), expected
            )
            if verdict.value != "passed":
                break
        if verdict.value == "different" and verdict.failure:
            self._note_other(verdict.failure, case)
        return verdict

    def _answer(self, case: Case, key: str, question: Question | None) -> Observation:
        if key not in self.journal.answers:
            if self.max_queries is not None and self.new_queries >= self.max_queries:
                raise SearchStopped
            for _ in range(TRIES_WHEN_BROKEN):
                answer, question = (question or self.oracle.ask(case)).answer(), None
                if answer.outcome != "broken":
                    break
            else:
                raise CannotJudge(answer.detail)
            self.journal.add(key, answer)
            self.new_queries += 1
        self.queries += key not in self._counted
        self._counted.add(key)
        return self.journal.answers[key]

    def _note_other(self, failure: Failure, case: Case) -> None:
        for index, (known, simplest) in enumerate(self.others):
            if known.is_same(failure):
                self.others[index] = (
                    (failure, case) if complexity(case) < complexity(simplest) else (known, simplest)
                )
                return
        self.others.append((failure, case))


def _identity(case: Case) -> str:
    text = json.dumps([print_case(case), case.stage, schema.to_plain(case.state)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _attempt(key: str, attempt: int) -> str:
    return f"{key}.{attempt}"
