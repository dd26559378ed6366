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

# Replays of a small case that must all fail for it to count as steady, and replays to measure one that is not.
_STEADY_REPLAYS, _FLAKY_REPLAYS = 3, 16


@dataclass(eq=False)
class _Run(Generic[Case, View]):
    """A pass while it runs. `lost` has the edits that did not keep the failure."""

    proposer: Pass[View, Case]
    lost: list[frozenset[Hashable]] = field(default_factory=list)

    def is_hopeful(self, proposal: Proposal[Case]) -> bool:
        return not any(edits <= proposal.edits for edits in self.lost)


class Search(Generic[Case, View]):
    """`history` has every case that was accepted, the simplest last. It holds when a Stop ends the search."""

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
            # Some of the passes that were taken at their word were luck.
            self._to_fixed_point()

    def _to_fixed_point(self) -> None:
        self._sweep(self._domain.opening_passes)
        while self._sweep(self._domain.repeated_passes):
            pass

    def _sweep(self, proposers: Sequence[Pass[View, Case]]) -> bool:
        """Each pass in turn, until it gains nothing more."""
        before, remaining = self.best, [_Run(proposer) for proposer in proposers]
        while winner := self._step(remaining):
            remaining = remaining[remaining.index(winner) :]
        return self.best is not before

    def _step(self, runs: Sequence[_Run[Case, View]]) -> _Run[Case, View] | None:
        """Accepts the first proposal that keeps the failure. The passes share a queue, so that no worker idles."""
        queue = ((run, proposal) for run in runs for proposal in self._proposals(run))
        verdicts = self._problem.verdicts(
            queue, lambda item: item[1].case, self.expected, lambda item: item[0].is_hopeful(item[1])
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
                    run.lost = [edits - proposal.edits or edits for edits in run.lost]
                    self._accept(proposal.case, run.proposer.__name__.replace("_", " "))
                    return run
                run.lost.append(proposal.edits)
        return None

    def _proposals(self, run: _Run[Case, View]) -> Iterator[Proposal[Case]]:
        bound = self._domain.complexity(self.best)
        with contextlib.suppress(PassCannotRun):
            for proposal in filter(run.is_hopeful, run.proposer(self.view)):
                if self._domain.complexity(proposal.case) < bound and self._domain.is_valid(proposal.case):
                    yield proposal

    def _accept(self, case: Case, how: str) -> None:
        self.history.append(case)
        self.view = self._domain.view_of(case)
        self._report(case, how)

    def _is_flaky(self) -> bool:
        if self.expected.traits.is_timeout:
            return False
        outcomes = self._replays(range(_STEADY_REPLAYS))
        if not all(outcomes):
            outcomes += self._replays(range(_STEADY_REPLAYS, _FLAKY_REPLAYS))
        self._problem.attempts = attempts_for([True, *outcomes])
        return self._problem.attempts > 1

    def _replays(self, trials: range) -> list[bool]:
        verdicts = self._problem.verdicts(trials, lambda _: self.best, self.expected, trial_of=str)
        return [verdict.value != "passed" for _, verdict in verdicts]
