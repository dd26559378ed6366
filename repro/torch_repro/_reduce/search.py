"""Runs the passes to a fixed point."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass

from torch_repro._case.case import Case
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._case.trace import Trace
from torch_repro._errors import ReproError
from torch_repro._reduce import passes
from torch_repro._reduce.oracle import Oracle
from torch_repro._reduce.order import complexity
from torch_repro._reduce.passes.nodes import focus_on
from torch_repro._reduce.passes.proposal import Pass, Proposal
from torch_repro._reduce.problem import Problem
from torch_repro._replay.judge import attempts_for
from torch_repro._replay.verdict import Failure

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
        return self._step(focus_on(suspects), [])

    def reduce(self) -> None:
        for opening in passes.OPENING:
            self._sweep(opening)
        self._repeat()
        if self._problem.attempts == 1 and self._is_flaky():
            # Some of the passes that were taken at their word were luck.
            for opening in passes.OPENING:
                self._sweep(opening)
            self._repeat()

    def _repeat(self) -> None:
        while [repeated for repeated in passes.REPEATED if self._sweep(repeated)]:
            pass

    def _sweep(self, proposer: Pass) -> bool:
        before, lost = self.best, list[frozenset[Hashable]]()
        while self._step(proposer, lost):
            pass
        return self.best is not before

    def _step(self, proposer: Pass, lost: list[frozenset[Hashable]]) -> bool:
        """Accepts the first proposal that keeps the failure. `lost` has the edits that did not."""
        bound = complexity(self.best)

        def hopeful(proposal: Proposal) -> bool:
            return not any(edits <= proposal.edits for edits in lost)

        def is_better(proposal: Proposal) -> bool:
            return hopeful(proposal) and complexity(proposal.case) < bound and _is_a_repro(proposal.case)

        with contextlib.suppress(_Untraceable):
            proposals = filter(is_better, proposer(self.view))
            verdicts = self._problem.verdicts(proposals, lambda p: p.case, self.expected, hopeful)
            with contextlib.closing(verdicts):
                for proposal, verdict in verdicts:
                    if verdict.value == "reproduced":
                        lost[:] = [edits - proposal.edits or edits for edits in lost]
                        self._accept(proposal.case, proposer.__name__.replace("_", " "))
                        return True
                    lost.append(proposal.edits)
        return False

    def _accept(self, case: Case, how: str) -> None:
        self.history.append(case)
        self.view = _View(case, self._problem.oracle)
        self._report(case, how)

    def _is_flaky(self) -> bool:
        outcomes = [True]
        while (
            len(outcomes) <= (_STEADY_REPLAYS if all(outcomes) else _FLAKY_REPLAYS)
            and self.expected.kind != "hang"
        ):
            outcomes.append(
                self._problem.verdict(self.best, self.expected, trial=str(len(outcomes))).value != "passed"
            )
        self._problem.attempts = attempts_for(outcomes)
        return self._problem.attempts > 1


def _is_a_repro(case: Case) -> bool:
    """An edit may leave no operation, or a view that reaches outside its shrunken base."""
    try:
        return bool(parse_case(print_case(case)).graph.nodes)
    except ReproError:
        return False
