"""Edits that remove a parameter or a result from a subgraph, and change each of its calls to match.

An edit knows its parameter or result by name, not by position, so that several can be made one after another.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.edit import without_dead_nodes
from torch_repro._case.graph import Function, Node
from torch_repro._case.higher_order import (
    AutogradFunction,
    Operands,
    bodies_of,
    calls_of,
    is_list,
    operands_of,
    operator_of,
    picks_from,
    whole_operands,
    with_node,
)
from torch_repro._torch.compat import spelling

Edits = dict[Hashable, Callable[[Case], Case]]


def unused_parameters(case: Case) -> Edits:
    """Returns an edit for each parameter that its bodies do not read."""
    edits: Edits = {}
    for call in _first_calls(case):
        for operands in operands_of(case, call):
            bodies = [case.subgraphs[name] for name in operands.bodies]
            for position in range(operands.first, len(bodies[0].params)):
                if not any(body.params[position] in body.used for body in bodies):
                    name = bodies[0].params[position]
                    edits[bodies[0].name, name] = functools.partial(_without_parameter, operands, name)
        if function := AutogradFunction.of(case, call):
            backward = function.backward
            for name in backward.params[len(function.outputs) :]:
                if name not in backward.used:
                    edits[backward.name, name] = functools.partial(_without_saved, backward.name, name)
    return edits


def unused_results(case: Case) -> Edits:
    """Returns an edit for each result that no call picks, and for each gradient that a backward computes."""
    edits: Edits = {}
    for call in _first_calls(case):
        bodies = tuple(body.name for body in bodies_of(case, call))
        if function := AutogradFunction.of(case, call):
            for name, gradient in zip(function.forward.params, function.backward.result, strict=True):
                if gradient is not None:
                    edits[bodies, name] = functools.partial(_without_gradient, bodies, name)
        for position in _unused_positions(case, bodies):
            result = _results(case, call)[position]
            edits[bodies, repr(result)] = functools.partial(_without_result, bodies, result)
    return edits


def _first_calls(case: Case) -> Iterator[Node]:
    """Yields the first call of each set of bodies, unless a call with another layout shares one of them."""
    layouts: dict[str, list[tuple[Any, ...]]] = {}
    calls: dict[tuple[str, ...], Node] = {}
    for function in case.functions:
        for node in function.nodes:
            if bodies := tuple(body.name for body in bodies_of(case, node)):
                calls.setdefault(bodies, node)
                for name in bodies:
                    layouts.setdefault(name, []).append((node.target, bodies, operands_of(case, node)))
    for bodies, call in calls.items():
        if all(layout == layouts[name][0] for name in bodies for layout in layouts[name]):
            yield call


def _results(case: Case, call: Node) -> tuple[Any, ...]:
    """Returns a call's results as its first body names them, or nothing if the layout is not known."""
    if function := AutogradFunction.of(case, call):
        return function.outputs
    results = [body.result for body in bodies_of(case, call)]
    known = whole_operands(case, call) or (operator_of(call) == "scan" and operands_of(case, call))
    alike = all(is_list(result) and len(result) == len(results[0]) for result in results)
    return tuple(results[0]) if known and alike else ()


def _unused_positions(case: Case, bodies: tuple[str, ...]) -> list[int]:
    calls = list(calls_of(case, bodies))
    if not calls:
        return []
    call = calls[0][1]
    # What a scan carries comes first, and is read by its next step.
    carried = len(call.args[1]) if operator_of(call) == "scan" and is_list(call.args[1]) else 0
    positions = range(carried, len(_results(case, call)))
    read = set[int]()
    for caller, node in calls:
        picks = picks_from(caller, node)
        read.update(
            positions if picks is None else (pick.args[1] for pick in picks if pick.name in caller.used)
        )
    if function := AutogradFunction.of(case, call):
        read.update(n for n in positions if function.backward.params[n] in function.backward.used)
    # An operator has to return something.
    return [position for position in positions if position not in read] if len(positions) > 1 else []


def _without_parameter(operands: Operands, name: str, case: Case) -> Case:
    position = case.subgraphs[operands.bodies[0]].params.index(name)
    if function := _autograd_function(case, operands.bodies):
        gradients = _without_item(function.backward.result, position)
        case = _changed(case, replace(function.backward, result=gradients))
    for body in (case.subgraphs[body] for body in operands.bodies):
        case = case.with_function(replace(body, params=_without_item(body.params, position)))

    def change(caller: Function, call: Node) -> Function:
        return with_node(
            caller, operands.with_given(call, _without_item(operands.given(call), position - operands.first))
        )

    return _at_each_call(case, operands.bodies, change)


def _without_saved(backward_name: str, name: str, case: Case) -> Case:
    if not (function := _autograd_function(case, [backward_name])):
        return case
    forward, backward = function.forward, function.backward
    position = backward.params.index(name)
    saved = position - len(function.outputs)
    case = _changed(case, replace(forward, result=(function.outputs, _without_item(function.saved, saved))))
    case = case.with_function(replace(backward, params=_without_item(backward.params, position)))
    return _at_each_call(
        case,
        [backward_name],
        lambda caller, call: with_node(caller, _renumbered(call, [spelling.SAVED_FOR_BACKWARD], saved)),
    )


def _without_gradient(bodies: tuple[str, ...], name: str, case: Case) -> Case:
    if not (function := _autograd_function(case, bodies)):
        return case
    pairs = zip(function.forward.params, function.backward.result, strict=True)
    gradients = tuple(None if param == name else gradient for param, gradient in pairs)
    return _changed(case, replace(function.backward, result=gradients))


def _without_result(bodies: tuple[str, ...], result: Any, case: Case) -> Case:
    results = next((_results(case, call) for _, call in calls_of(case, bodies)), ())
    position = next(
        (position for position in _unused_positions(case, bodies) if results[position] == result), None
    )
    if position is None:
        return case
    if function := _autograd_function(case, bodies):
        forward, backward = function.forward, function.backward
        case = _changed(
            case, replace(forward, result=(_without_item(function.outputs, position), function.saved))
        )
        case = case.with_function(replace(backward, params=_without_item(backward.params, position)))
    else:
        for body in (case.subgraphs[name] for name in bodies):
            case = _changed(case, replace(body, result=_without_item(body.result, position)))

    def change(caller: Function, call: Node) -> Function:
        picks = picks_from(caller, call) or []
        for pick in (pick for pick in picks if pick.args[1] > position):
            caller = with_node(caller, replace(pick, args=(pick.args[0], pick.args[1] - 1)))
        caller = with_node(caller, _renumbered(call, list(spelling.OUTPUT_MARKS), position))
        return without_dead_nodes(caller, {pick.name for pick in picks if pick.args[1] == position})

    return _at_each_call(case, bodies, change)


def _autograd_function(case: Case, bodies: Sequence[str]) -> AutogradFunction | None:
    """Finds the `autograd.Function` with these bodies. There is none once an edit has removed its last call."""
    return next((AutogradFunction.of(case, call) for _, call in calls_of(case, bodies)), None)


def _at_each_call(case: Case, bodies: Sequence[str], change: Callable[[Function, Node], Function]) -> Case:
    for caller in {function.name: function for function, _ in calls_of(case, bodies)}.values():
        for position in range(len(caller.nodes) - 1, -1, -1):
            # Going backwards keeps the positions right, as a change removes only nodes that follow its call.
            if any(name in bodies for name in caller.nodes[position].operands):
                caller = change(caller, caller.nodes[position])
        case = _changed(case, caller)
    return case


def _changed(case: Case, function: Function) -> Case:
    """Replaces a function of the case, and drops its operations that were read before and no longer are."""
    before = case.graph if function.name == case.graph.name else case.subgraphs[function.name]
    return case.with_function(without_dead_nodes(function, set(before.used)))


def _renumbered(call: Node, keywords: Sequence[str], gone: int) -> Node:
    """Updates the call's keywords that list positions, now that position `gone` has been removed."""
    lists = {key: call.kwargs[key] for key in keywords if key in call.kwargs}
    shifted = {
        key: [n - 1 if n > gone else n for n in positions if n != gone] for key, positions in lists.items()
    }
    return replace(call, kwargs=call.kwargs | shifted)


def _without_item(items: Any, position: int) -> Any:
    return items[:position] + items[position + 1 :]
