"""Runs the passes to a fixed point."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic

from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import attempts_for
from torch_repro._logs import log
from torch_repro._search.passes import Case, Pass, PassCannotRun, Proposal, View
from torch_repro._search.problem import ReductionProblem

# A small case counts as deterministic if its first replays all fail. Otherwise more measure how flaky it is.
_DETERMINISTIC_REPLAYS, _FLAKY_REPLAYS = 3, 16


@dataclass(eq=False)
class _Run(Generic[Case, View]):
    """The state of a pass while it runs. `rejected` has the sets of edits that did not keep the failure."""

    proposer: Pass[View, Case]
    rejected: list[frozenset[Hashable]] = field(default_factory=list)

    def is_worth_trying(self, proposal: Proposal[Case]) -> bool:
        return not any(edits <= proposal.edits for edits in self.rejected)


class Search(Generic[Case, View]):
    """Accepts simpler and simpler cases that keep the expected failure.

    `history` has every case that was accepted, the simplest last. It stays valid when SearchStopped ends the search.
    """

    def __init__(
        self,
        problem: ReductionProblem[Case, View],
        case: Case,
        expected: Failure,
        report: Callable[[Case, str], None],
    ) -> None:
        self.history, self.expected = [case], expected
        self._problem, self._domain, self._report = problem, problem.domain, report
        self.view = problem.domain.view_of(case)

    @property
    def best(self) -> Case:
        return self.history[-1]

    def try_once(self, proposer: Pass[View, Case]) -> bool:
        """Accepts the first proposal of one pass that keeps the failure, and says whether there was one."""
        return self._step([_Run(proposer)]) is not None

    def reduce(self) -> None:
        self._to_fixed_point()
        if self._problem.attempts == 1 and self._is_flaky():
            # Some proposals were rejected only because their single replay happened to pass.
            self._to_fixed_point()

    def _to_fixed_point(self) -> None:
        self._sweep(self._domain.opening_passes)
        while self._sweep(self._domain.repeated_passes):
            pass

    def _sweep(self, proposers: Sequence[Pass[View, Case]]) -> bool:
        """Runs each pass in turn until it gains nothing more, and says whether any proposal was accepted."""
        before = self.best
        remaining = [_Run(proposer) for proposer in proposers]
        while winner := self._step(remaining):
            remaining = remaining[remaining.index(winner) :]
        return self.best is not before

    def _step(self, runs: Sequence[_Run[Case, View]]) -> _Run[Case, View] | None:
        """Accepts the first proposal that keeps the failure. The passes share a queue, so that no worker idles."""
        queue = ((run, proposal) for run in runs for proposal in self._proposals(run))
        verdicts = self._problem.verdicts(
            queue, lambda item: item[1].case, self.expected, lambda item: item[0].is_worth_trying(item[1])
        )
        with contextlib.closing(verdicts):
            for (run, proposal), verdict in verdicts:
                log.debug(
                    "The pass %s proposed %d edits: %s.",
                    run.proposer.__name__,
                    len(proposal.edits),
                    verdict.value,
                )
                if verdict.value == "reproduced":
                    # The accepted edits are now part of the case, so later proposals will not name them.
                    run.rejected = [(edits - proposal.edits) or edits for edits in run.rejected]
                    self._accept(proposal.case, run.proposer.__name__.replace("_", " "))
                    return run
                run.rejected.append(proposal.edits)
        return None

    def _proposals(self, run: _Run[Case, View]) -> Iterator[Proposal[Case]]:
        bound = self._domain.complexity(self.best)
        with contextlib.suppress(PassCannotRun):
            for proposal in filter(run.is_worth_trying, run.proposer(self.view)):
                if self._domain.complexity(proposal.case) < bound and self._domain.is_valid(proposal.case):
                    yield proposal

    def _accept(self, case: Case, how: str) -> None:
        self.history.append(case)
        self.view = self._domain.view_of(case)
        self._report(case, how)

    def _is_flaky(self) -> bool:
        if self.expected.traits.is_measured:
            return False
        outcomes = self._replays(range(_DETERMINISTIC_REPLAYS))
        if not all(outcomes):
            outcomes += self._replays(range(_DETERMINISTIC_REPLAYS, _FLAKY_REPLAYS))
        self._problem.attempts = attempts_for([True, *outcomes])
        return self._problem.attempts > 1

    def _replays(self, trials: range) -> list[bool]:
        verdicts = self._problem.verdicts(trials, lambda _: self.best, self.expected, trial_of=str)
        return [verdict.value != "passed" for _, verdict in verdicts]
