"""Runs the passes to a fixed point."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from torch_repro._case.case import Case
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._case.trace import Trace
from torch_repro._errors import ReproError
from torch_repro._failures.failure import Failure
from torch_repro._reduce.graph import passes
from torch_repro._reduce.graph.oracle import Oracle
from torch_repro._reduce.graph.order import complexity
from torch_repro._reduce.graph.passes.nodes import focus_on
from torch_repro._reduce.graph.passes.proposal import Pass, Proposal
from torch_repro._replay.judge import attempts_for
from torch_repro._search.problem import Problem

# Replays of a small case that must all fail for it to count as steady, and replays to measure one that is not.
_STEADY_REPLAYS, _FLAKY_REPLAYS = 3, 16


class _Untraceable(Exception):
    pass


@dataclass
class _View:
    case: Case
    oracle: Oracle

    @functools.cached_property
    def _trace(self) -> Trace | None:
        return self.oracle.trace(self.case)

    @property
    def trace(self) -> Trace:
        if self._trace is None:
            raise _Untraceable
        return self._trace

    @functools.cached_property
    def aten_forms(self) -> list[Case]:
        return self.oracle.aten_forms(self.case)

    def of(self, case: Case) -> "_View":
        return self if case is self.case else _View(case, self.oracle)


@dataclass(eq=False)
class _Run:
    """A pass while it runs. `lost` has the edits that did not keep the failure."""

    proposer: Pass
    lost: list[frozenset[Hashable]] = field(default_factory=list)

    def is_hopeful(self, proposal: Proposal) -> bool:
        return not any(edits <= proposal.edits for edits in self.lost)

    def proposals(self, view: _View) -> Iterator[Proposal]:
        bound = complexity(view.case)
        with contextlib.suppress(_Untraceable):
            for proposal in filter(self.is_hopeful, self.proposer(view)):
                if complexity(proposal.case) < bound and _is_a_repro(proposal.case):
                    yield proposal


class Search:
    """`history` has every case that was accepted, the simplest last. It holds when a Stop ends the search."""

    def __init__(
        self, problem: Problem, case: Case, expected: Failure, report: Callable[[Case, str], None]
    ) -> None:
        self.history, self.expected = [case], expected
        self._problem, self._report = problem, report
        self.view = _View(case, problem.oracle)

    @property
    def best(self) -> Case:
        return self.history[-1]

    def focus(self, suspects: Collection[str]) -> bool:
        return self._step([_Run(focus_on(suspects))]) is not None

    def reduce(self) -> None:
        self._to_fixed_point()
        if self._problem.attempts == 1 and self._is_flaky():
            # Some of the passes that were taken at their word were luck.
            self._to_fixed_point()

    def _to_fixed_point(self) -> None:
        self._sweep(passes.OPENING)
        while self._sweep(passes.REPEATED):
            pass

    def _sweep(self, proposers: Sequence[Pass]) -> bool:
        """Each pass in turn, until it gains nothing more."""
        before, remaining = self.best, [_Run(proposer) for proposer in proposers]
        while winner := self._step(remaining):
            remaining = remaining[remaining.index(winner) :]
        return self.best is not before

    def _step(self, runs: Sequence[_Run]) -> _Run | None:
        """Accepts the first proposal that keeps the failure. The passes share a queue, so that no worker idles."""
        queue = ((run, proposal) for run in runs for proposal in run.proposals(self.view))
        verdicts = self._problem.verdicts(
            queue, lambda item: item[1].case, self.expected, lambda item: item[0].is_hopeful(item[1])
        )
        with contextlib.closing(verdicts):
            for (run, proposal), verdict in verdicts:
                if verdict.value == "reproduced":
                    run.lost = [edits - proposal.edits or edits for edits in run.lost]
                    self._accept(proposal.case, run.proposer.__name__.replace("_", " "))
                    return run
                run.lost.append(proposal.edits)
        return None

    def _accept(self, case: Case, how: str) -> None:
        self.history.append(case)
        self.view = _View(case, self._problem.oracle)
        self._report(case, how)

    def _is_flaky(self) -> bool:
        if self.expected.kind == "hang":
            return False
        outcomes = self._replays(range(_STEADY_REPLAYS))
        if not all(outcomes):
            outcomes += self._replays(range(_STEADY_REPLAYS, _FLAKY_REPLAYS))
        self._problem.attempts = attempts_for([True, *outcomes])
        return self._problem.attempts > 1

    def _replays(self, trials: range) -> list[bool]:
        verdicts = self._problem.verdicts(trials, lambda _: self.best, self.expected, trial_of=str)
        return [verdict.value != "passed" for _, verdict in verdicts]


def _is_a_repro(case: Case) -> bool:
    """An edit may leave no operation, or a view that reaches outside its shrunken base."""
    try:
        return bool(parse_case(print_case(case)).graph.nodes)
    except ReproError:
        return False
