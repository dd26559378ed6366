"""Edits that take a parameter or a result from a subgraph, and change each of its calls to match.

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


def spare_parameters(case: Case) -> Edits:
    """An edit for each parameter that its bodies do not read."""
    edits: Edits = {}
    for call in _first_calls(case):
        for operands in operands_of(case, call):
            bodies = [case.subgraphs[name] for name in operands.bodies]
            for place in range(operands.first, len(bodies[0].params)):
                if not any(body.params[place] in body.used for body in bodies):
                    name = bodies[0].params[place]
                    edits[bodies[0].name, name] = functools.partial(_without_parameter, operands, name)
        if function := AutogradFunction.of(case, call):
            backward = function.backward
            for name in backward.params[len(function.outputs) :]:
                if name not in backward.used:
                    edits[backward.name, name] = functools.partial(_without_saved, backward.name, name)
    return edits


def spare_results(case: Case) -> Edits:
    """An edit for each result that no call picks, and for each gradient that a backward computes."""
    edits: Edits = {}
    for call in _first_calls(case):
        bodies = tuple(body.name for body in bodies_of(case, call))
        if function := AutogradFunction.of(case, call):
            for name, gradient in zip(function.forward.params, function.backward.result, strict=True):
                if gradient is not None:
                    edits[bodies, name] = functools.partial(_without_gradient, bodies, name)
        for place in _spare_places(case, bodies):
            result = _results(case, call)[place]
            edits[bodies, repr(result)] = functools.partial(_without_result, bodies, result)
    return edits


def _first_calls(case: Case) -> Iterator[Node]:
    """One call for each set of bodies, unless a call of another form shares one of them."""
    forms: dict[str, list[tuple[Any, ...]]] = {}
    calls: dict[tuple[str, ...], Node] = {}
    for function in case.functions:
        for node in function.nodes:
            if bodies := tuple(body.name for body in bodies_of(case, node)):
                calls.setdefault(bodies, node)
                for name in bodies:
                    forms.setdefault(name, []).append((node.target, bodies, operands_of(case, node)))
    for bodies, call in calls.items():
        if all(form == forms[name][0] for name in bodies for form in forms[name]):
            yield call


def _results(case: Case, call: Node) -> tuple[Any, ...]:
    """What a call returns, as its first body names it. It is empty if the layout is not known."""
    if function := AutogradFunction.of(case, call):
        return function.outputs
    results = [body.result for body in bodies_of(case, call)]
    known = whole_operands(case, call) or (operator_of(call) == "scan" and operands_of(case, call))
    alike = all(is_list(result) and len(result) == len(results[0]) for result in results)
    return tuple(results[0]) if known and alike else ()


def _spare_places(case: Case, bodies: tuple[str, ...]) -> list[int]:
    calls = list(calls_of(case, bodies))
    if not calls:
        return []
    call = calls[0][1]
    # What a scan carries comes first, and is read by its next step.
    carried = len(call.args[1]) if operator_of(call) == "scan" and is_list(call.args[1]) else 0
    places = range(carried, len(_results(case, call)))
    read = set[int]()
    for caller, node in calls:
        picks = picks_from(caller, node)
        read.update(places if picks is None else (pick.args[1] for pick in picks if pick.name in caller.used))
    if function := AutogradFunction.of(case, call):
        read.update(n for n in places if function.backward.params[n] in function.backward.used)
    # An operator has to return something.
    return [place for place in places if place not in read] if len(places) > 1 else []


def _without_parameter(operands: Operands, name: str, case: Case) -> Case:
    place = case.subgraphs[operands.bodies[0]].params.index(name)
    calls = list(calls_of(case, operands.bodies))
    if function := calls and AutogradFunction.of(case, calls[0][1]):
        backward = function.backward
        case = _changed(case, replace(backward, result=_less(backward.result, place)))
    for body in (case.subgraphs[body] for body in operands.bodies):
        case = case.with_function(replace(body, params=_less(body.params, place)))

    def change(caller: Function, call: Node) -> Function:
        return with_node(
            caller, operands.with_given(call, _less(operands.given(call), place - operands.first))
        )

    return _at_each_call(case, operands.bodies, change)


def _without_saved(backward_name: str, name: str, case: Case) -> Case:
    if not (function := _function_with(case, [backward_name])):
        return case
    forward, backward = function.forward, function.backward
    place = backward.params.index(name)
    saved = place - len(function.outputs)
    case = _changed(case, replace(forward, result=(function.outputs, _less(function.saved, saved))))
    case = case.with_function(replace(backward, params=_less(backward.params, place)))
    return _at_each_call(
        case,
        [backward_name],
        lambda caller, call: with_node(caller, _renumbered(call, [spelling.SAVED_FOR_BACKWARD], saved)),
    )


def _without_gradient(bodies: tuple[str, ...], name: str, case: Case) -> Case:
    if not (function := _function_with(case, bodies)):
        return case
    pairs = zip(function.forward.params, function.backward.result, strict=True)
    gradients = tuple(None if param == name else gradient for param, gradient in pairs)
    return _changed(case, replace(function.backward, result=gradients))


def _without_result(bodies: tuple[str, ...], result: Any, case: Case) -> Case:
    results = next((_results(case, call) for _, call in calls_of(case, bodies)), ())
    place = next((place for place in _spare_places(case, bodies) if results[place] == result), None)
    if place is None:
        return case
    if function := _function_with(case, bodies):
        forward, backward = function.forward, function.backward
        case = _changed(case, replace(forward, result=(_less(function.outputs, place), function.saved)))
        case = case.with_function(replace(backward, params=_less(backward.params, place)))
    else:
        for body in (case.subgraphs[name] for name in bodies):
            case = _changed(case, replace(body, result=_less(body.result, place)))

    def change(caller: Function, call: Node) -> Function:
        picks = picks_from(caller, call) or []
        for pick in (pick for pick in picks if pick.args[1] > place):
            caller = with_node(caller, replace(pick, args=(pick.args[0], pick.args[1] - 1)))
        caller = with_node(caller, _renumbered(call, list(spelling.OUTPUT_MARKS), place))
        return without_dead_nodes(caller, {pick.name for pick in picks if pick.args[1] == place})

    return _at_each_call(case, bodies, change)


def _function_with(case: Case, bodies: Sequence[str]) -> AutogradFunction | None:
    """None also if an earlier edit has removed its last call."""
    return next((AutogradFunction.of(case, call) for _, call in calls_of(case, bodies)), None)


def _at_each_call(case: Case, bodies: Sequence[str], change: Callable[[Function, Node], Function]) -> Case:
    for caller in {function.name: function for function, _ in calls_of(case, bodies)}.values():
        for place in range(len(caller.nodes) - 1, -1, -1):
            # Going backwards keeps the places right, as a change removes only nodes that follow its call.
            if any(name in bodies for name in caller.nodes[place].operands):
                caller = change(caller, caller.nodes[place])
        case = _changed(case, caller)
    return case


def _changed(case: Case, function: Function) -> Case:
    """The case with a new form of a function, less the operations that were read before and no longer are."""
    before = case.graph if function.name == case.graph.name else case.subgraphs[function.name]
    return case.with_function(without_dead_nodes(function, set(before.used)))


def _renumbered(call: Node, keywords: Sequence[str], gone: int) -> Node:
    """These keywords list positions, of which one has gone."""
    lists = {key: call.kwargs[key] for key in keywords if key in call.kwargs}
    shifted = {key: [n - (n > gone) for n in places if n != gone] for key, places in lists.items()}
    return replace(call, kwargs=call.kwargs | shifted)


def _less(items: Any, place: int) -> Any:
    return items[:place] + items[place + 1 :]
