"""Runs a whole minification: first the recorded failure, then any other wrong result in the same graph."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch_repro._case.case import Case
from torch_repro._case.cut import cut, mode_changes
from torch_repro._case.regions import Inlined
from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import deciding_verdict
from torch_repro._failures.verdict import Verdict
from torch_repro._reduce.graph.domain import GraphProblem
from torch_repro._reduce.graph.passes.nodes import callers_of
from torch_repro._reduce.graph.passes.suspects import focus_on
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.domain import SearchStopped
from torch_repro._search.problem import require_reproduced
from torch_repro._search.search import Search

MOST_OTHERS = 4
# A repro that passes may be flaky, which nobody has measured yet.
_TRIES_BEFORE_GIVING_UP = 6


@dataclass
class Reduction:
    """The outcome of a minification.

    `history` ends with the simplest case. Each of `others` is another failure, alone in its case.
    """

    history: list[Case]
    others: list[tuple[Failure, Case]] = field(default_factory=list)
    complete: bool = False


def reduce(
    problem: GraphProblem,
    case: Case,
    expected: Failure,
    *,
    trusted: bool,
    report: Callable[[Case, str], None],
) -> Reduction:
    """Shrinks a case while it keeps the expected failure.

    A `trusted` case is known to fail, so the whole of it is compiled only if its suspect nodes do not fail alone.
    """
    suspects = expected.suspects
    if expected.traits.is_wrong_result and suspects:
        # The other causes are looked at afterwards, each alone.
        expected = replace(
            expected, signature=replace(expected.signature, causes=expected.signature.causes[:1])
        )
    search = Search(problem, case, expected, report)
    original = search.view
    reduction = Reduction(search.history)
    with contextlib.suppress(SearchStopped):
        if not trusted:
            _require_failure(problem, case, expected)
        if not (suspects and search.try_once(focus_on(suspects[0]))):
            _require_failure(problem, case, expected)
        search.reduce()
        if expected.traits.is_wrong_result and len(search.history) > 1:
            _find_others(problem, original, expected, reduction, report)
        reduction.complete = True
    # What fails because the search took away code that it needs is no bug.
    code = {(kept.imports, kept.prelude) for kept in search.history}
    encountered = [
        (failure, other)
        for failure, other in problem.others
        if not failure.traits.is_wrong_result and (other.imports, other.prelude) in code
    ]
    reduction.others = [*reduction.others, *encountered][:MOST_OTHERS]
    return reduction


def _find_others(
    problem: GraphProblem,
    original: GraphView,
    expected: Failure,
    reduction: Reduction,
    report: Callable[[Case, str], None],
) -> None:
    """Reduces each further wrong result in the original graph, and adds it to `reduction.others`."""
    inlined = Inlined.of(original.case)
    case, found = inlined.case, [reduction.history[-1]]
    view = original.of(case)
    groups = [callers_of(case, names) for names in expected.suspects] or [{n.name for n in case.graph.nodes}]
    while groups and len(found) <= MOST_OTHERS:
        group = groups[0] - {name for result in found for name in _explained(case, result)}
        other = None
        if group:
            rest = cut(case, view.trace, group | mode_changes(case.graph, view.trace))
            other = _isolate(problem, inlined.restored(rest), expected, report)
        if other and group & _explained(case, other[1]):
            reduction.others.append(other)
            found.append(other[1])
        else:
            del groups[0]


def _require_failure(problem: GraphProblem, case: Case, expected: Failure) -> None:
    was_retried = False

    def replay(attempt: int) -> Verdict:
        nonlocal was_retried
        was_retried = attempt > 0
        return problem.verdict(case, expected, trial=f"original{attempt}" if attempt else "")

    require_reproduced(deciding_verdict(replay, _TRIES_BEFORE_GIVING_UP if problem.attempts == 1 else 1))
    if was_retried:
        problem.attempts = 4 * _TRIES_BEFORE_GIVING_UP


def _explained(case: Case, result: Case) -> set[str]:
    """Returns the nodes of `case` that are in the reduced `result`, or would only show its bug again."""
    nodes = Inlined.of(result).case.all_nodes
    # A result of another stage has other names and operations, so its source lines are matched instead.
    lines = {node.source for node in nodes} if result.stage != case.stage else set()
    repeated = {(node.op, node.source) for node in nodes if node.source}
    return callers_of(case, {node.name for node in nodes}) | {
        node.name
        for node in case.graph.nodes
        if node.source in lines
        or (node.op, node.source) in repeated
        or (len(nodes) == 1 and node.target == nodes[0].target)
    }


def _isolate(
    problem: GraphProblem, rest: Case, expected: Failure, report: Callable[[Case, str], None]
) -> tuple[Failure, Case] | None:
    anywhere = replace(expected, signature=replace(expected.signature, causes=()))
    if not rest.graph.nodes or not (failure := problem.verdict(rest, anywhere).failure):
        return None
    if not failure.traits.is_wrong_result:
        return None
    search = Search(problem, rest, failure, lambda case, how: report(case, f"another wrong result: {how}"))
    search.reduce()
    return failure, search.best
