"""Minifies a repro whose failure is a cost. Any tiny graph is slower compiled, so most of the loss has to stay."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._failures.failure import Failure
from torch_repro._reduce.graph.domain import GraphProblem
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._reduce.graph.passes.suspects import focus_on
from torch_repro._reduce.graph.reduction import Reduction
from torch_repro._search.domain import SearchStopped
from torch_repro._search.problem import require_reproduced
from torch_repro._search.search import Search

_KEPT_SHARE = 2 / 3
# A candidate that is close to the limit may as well be rejected.
_PATIENCE_SECONDS = 1.0


def reduce_cost(
    problem: GraphProblem,
    oracle: WorkerOracle,
    case: Case,
    expected: Failure,
    report: Callable[[Case, str], None],
) -> Reduction:
    """Measures the original first, as the recorded loss may be that of another machine."""
    options, reduction = oracle.replay_options, Reduction([case])
    with contextlib.suppress(SearchStopped):
        require_reproduced(verdict := problem.verdict(case, expected))
        assert verdict.failure and verdict.failure.cost
        (limit,) = options.limits
        floor = max(limit.floor, _KEPT_SHARE * verdict.failure.cost.loss)
        oracle.replay_options = replace(
            options, limits=(replace(limit, floor=floor, patience=_PATIENCE_SECONDS),)
        )
        problem.start_again("loss.", 1)
        search = Search(problem, case, expected, report)
        reduction.history = search.history
        for suspects in verdict.failure.suspects:
            search.try_once(focus_on(suspects, keeps_sizes=True))
        search.reduce()
        reduction.complete = True
    oracle.replay_options = options
    return reduction
