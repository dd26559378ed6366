"""Finds where a failure starts, by comparing intermediate values, or from the minified form if that hides it."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch_repro._analyze import kernels
from torch_repro._analyze.findings import Divergence, NondeterministicOp, Place, ValueComparison
from torch_repro._analyze.points import changes_what_is_compared, counterparts
from torch_repro._analyze.runner import AblationRunner, EarlyComparison
from torch_repro._analyze.tasks import CompareValues, FindWrongEffect, WrongEffect
from torch_repro._case.case import Case, operations
from torch_repro._case.graph import Node
from torch_repro._case.outside import is_custom_operator
from torch_repro._case.regions import Inlined
from torch_repro._case.serialized import SerializedCase
from torch_repro._errors import ReproError
from torch_repro._failures.failure import Failure
from torch_repro._replay.tasks import LowerToAten, MisdeclaredOperator
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Workers

_MOST_OPERATIONS = 32


def locate(
    original: AblationRunner, minified_cases: Sequence[AblationRunner], notes: list[str]
) -> ValueComparison:
    """Finds the operations of the original graph at which its failure starts. It may add to `notes`.

    The first of `minified_cases` shows that failure. The rest show other wrong results in the same graph.
    """
    if not original.expected.traits.is_wrong_result:
        small = _inlined(minified_cases[0].case)
        found = [
            Divergence(_in_original(original, small, node), backward=_is_backward(small))
            for node in operations(small.graph)[:_MOST_OPERATIONS]
        ]
        return ValueComparison(tuple(_with_kernel(original, item) for item in found))
    case, comparison = _observe(original, [_inlined(minified.case) for minified in minified_cases], notes)
    seen = list(comparison.divergences)
    if not original.expected.traits.compares_with_eager:
        last = _in_original(
            original, minified_cases[0].case, operations(_inlined(minified_cases[0].case).graph)[-1]
        )
        nondeterministic = comparison.nondeterministic or (
            NondeterministicOp(last, ("compiled",), "two runs of the minified form differ"),
        )
        return replace(
            comparison,
            divergences=tuple(_with_kernel(original, item) for item in seen),
            nondeterministic=nondeterministic,
        )
    for index, minified in enumerate(minified_cases):
        if any(_shows(case, item, _inlined(minified.case)) for item in seen):
            continue
        if index == 0 and comparison.samples:
            notes.append("Observing the graph's values hides the bug, so its place comes from the reducer.")
        # The failure's own place goes first, as the extra outputs may have caused what the observed run shows.
        seen.insert(0 if index == 0 else len(seen), _from_reducer(original, minified))
    return replace(comparison, divergences=tuple(_with_kernel(original, item) for item in seen))


def locate_custom_operators(
    original: AblationRunner, minified: Case, misdeclared: Sequence[MisdeclaredOperator]
) -> ValueComparison:
    """Gives the calls of misdeclared custom operators as the failure's places, and not the values that they spoil."""
    calls = (
        node for function in minified.functions for node in function.nodes if is_custom_operator(node.target)
    )
    return ValueComparison(
        tuple(
            Divergence(_in_original(original, minified, node), detail=operator.problem)
            for node in calls
            for operator in misdeclared
            if operator.name == f"{node.target.split('.')[2]}::{node.op}"
        )
    )


def graph_to_compare(
    case: Case, failure: Failure | None, blobs: Blobs, workers: Workers, timeouts: Mapping[str, float]
) -> Case:
    """Gives the graph whose intermediate values show where a wrong result starts.

    The forward graph cannot return the values inside a gradient, so for a wrong gradient this is the backward ATen
    graph. The values that it is called with are added to `blobs`.
    """
    if case.stage == "dynamo" and case.state.backward and failure and failure.in_gradient:
        aten_cases = workers.try_call(LowerToAten(SerializedCase.of(case, blobs), builds=True), timeouts)
        case = next(filter(_is_backward, aten_cases or ()), case)
    return _inlined(case)


def _inlined(case: Case) -> Case:
    # A place must be an operation inside a checkpoint, and never the checkpoint itself.
    return Inlined.of(case).case


def _is_backward(case: Case) -> bool:
    return case.state.backward or bool(case.state.aten.get("is_backward"))


def _observe(
    original: AblationRunner, minified_cases: list[Case], notes: list[str]
) -> tuple[Case, ValueComparison]:
    """Compares the graph's intermediate values, and gives the case that was compared with the result."""
    workers, blobs, timeouts = original.workers, original.blobs, original.timeouts
    original.progress.enter("comparing compiled, eager and fp64 values", original.case.size_in_words)
    early = original.early_comparison.result() if original.early_comparison else None
    failure = original.trial().verdict.failure
    case = early.case if early else graph_to_compare(original.case, failure, blobs, workers, timeouts)
    reused = _early_result(original, early, minified_cases) if early else None
    result = reused or workers.try_call(
        CompareValues(SerializedCase.of(case, blobs), minified_cases), timeouts
    )
    if not isinstance(result, ValueComparison):
        reason = result or "the worker gave no result"
        notes.append(
            f"The graph's values could not be observed ({reason}), so the place comes from the reducer."
        )
        return case, ValueComparison()
    backward = bool(case.state.aten.get("is_backward"))
    return case, replace(result, divergences=tuple(replace(d, backward=backward) for d in result.divergences))


def _early_result(
    original: AblationRunner, early: EarlyComparison, minified_cases: list[Case]
) -> ValueComparison | None:
    """Gives the early comparison's result if it is of the very values that these minified forms call for."""
    # After an error, the comparison is made again, which reports it.
    with contextlib.suppress(ReproError):
        trace = original.trace(early.case)
        if trace and not changes_what_is_compared(early.case, trace, minified_cases):
            result = early.pending.result()
            return result if isinstance(result, ValueComparison) else None
    early.pending.cancel()
    return None


def _shows(case: Case, divergence: Divergence, minified: Case) -> bool:
    members = counterparts(case, minified)
    return any(place.node in members for place in (divergence.place, *divergence.through))


def _from_reducer(original: AblationRunner, minified: AblationRunner) -> Divergence:
    """Gives the place of the minified form's wrong output, or else of its last operation."""
    effect = minified.workers.try_call(
        FindWrongEffect(SerializedCase.of(minified.case, minified.blobs)), minified.timeouts
    )
    name, gradient, text, error = effect or WrongEffect("", False, "", math.inf)
    nodes = operations(_inlined(minified.case).graph)[-_MOST_OPERATIONS:]
    last = next((node for node in nodes if node.name == name), nodes[-1])
    forward_value = "its result" if last.name == name else "a tensor that it writes to"
    wrong_value = "a gradient" if gradient else forward_value
    return Divergence(
        _in_original(original, minified.case, last),
        tuple(_in_original(original, minified.case, node) for node in nodes if node is not last),
        f"in the minified form, {wrong_value} {text}" if text else minified.expected.summary,
        error if math.isfinite(error) else None,
        gradient or bool(minified.case.state.aten.get("is_backward")),
    )


def _in_original(original: AblationRunner, minified: Case, node: Node) -> Place:
    """Finds a node of a minified form in the original graph.

    Minifying renames nodes, so it is matched by operation, line and module. The failure's suspects break ties.
    """
    failure = original.trial().verdict.failure
    suspects = {
        name
        for group in (*original.expected.suspects, *(failure.suspects if failure else ()))
        for name in group
    }
    alike = [
        other
        for other in _inlined(original.case).graph.nodes
        if (other.op, other.source, other.module) == (node.op, node.source, node.module)
    ]
    return Place.of(min(alike, key=lambda other: other.name not in suspects, default=node))


def _with_kernel(original: AblationRunner, divergence: Divergence) -> Divergence:
    """Adds the kernel that computes the divergence.

    It comes from the compilation without extra outputs, whose kernels name the nodes of the repro's own graph.
    """
    places = (divergence.place, *reversed(divergence.through))
    nodes = _inlined(original.case).graph.nodes
    names = [node.name for place in places for node in nodes if Place.of(node) == place]
    lines = {(place.source, place.module) for place in places if place.source}
    names = names or [node.name for node in reversed(nodes) if (node.source, node.module) in lines]
    name, code = kernels.kernel_for(original.trial(), names, last=divergence.backward)
    return replace(divergence, kernel=name, kernel_code=code)
