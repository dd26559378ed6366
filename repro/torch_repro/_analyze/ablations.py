"""Finds the parts of the compiler without which a case passes. Searches are lazy, as most callers want one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch_repro._analyze.runner import AblationRunner
from torch_repro._torch.compat import switches

# A graph that could not be minified may go through hundreds of patterns, passes and lowerings.
_MOST_PARTS = 12
_MOST_PATTERNS_TOGETHER = 4


@dataclass(frozen=True)
class Switch:
    """A way to switch off one part of the compiler. `part` names it, `title` tells a user to, and `code` does it."""

    layer: str
    part: str
    title: str
    code: str


def patterns(runner: AblationRunner) -> Iterator[Switch]:
    """Yields the sets of Inductor's patterns without which the case passes.

    Once a pattern is off, a variant of it with the same fault may match in its place. That one then joins the set.
    """
    acting = runner.trial().acting("pattern")
    for name in acting[:_MOST_PARTS]:
        names = [name]
        while len(names) <= _MOST_PATTERNS_TOGETHER:
            part = f"the patterns {', '.join(names)}" if len(names) > 1 else f"the pattern {name}"
            switch = Switch("pattern", part, f"Turn off {part}", switches.without_patterns(names))
            trial = runner.trial(switch.title, switch.code)
            if trial.passed:
                yield switch
                break
            if not (new := [other for other in trial.acting("pattern") if other not in acting + names]):
                break
            names += new


def passes(runner: AblationRunner) -> Iterator[Switch]:
    candidates = (
        Switch("pass", f"the graph pass {name}", f"Skip the graph pass {name}", switches.without_pass(name))
        for name in runner.trial().acting("pass")[:_MOST_PARTS]
    )
    return _those_that_pass(runner, candidates)


def fallbacks(runner: AblationRunner, *layers: str) -> Iterator[Switch]:
    """Yields the operators in `layers` whose fallback to eager's kernel makes the case pass. `part` is the operator."""
    candidates = (
        Switch("fallback", op, f"Run {op} with eager's kernel", switches.falling_back(op))
        for op in runner.trial().acting(*layers)[:_MOST_PARTS]
    )
    return _those_that_pass(runner, candidates)


def knobs(runner: AblationRunner, *layers: str) -> Iterator[Switch]:
    """Yields the compiler options in `layers` without which the case passes. With no layers, it tries them all."""
    devices = {"", *(tensor.device.partition(":")[0] for tensor in runner.case.tensors.values())}
    candidates = (
        Switch(knob.layer, knob.part, f"Turn off {knob.part}", switches.with_setting(knob.name, knob.value))
        for knob in switches.KNOBS
        if knob.device in devices or (knob.device == "cpu" and len(devices) == 1)
        if knob.layer in layers or not layers
    )
    return _those_that_pass(runner, candidates)


def cost_knobs(runner: AblationRunner) -> Iterator[Switch]:
    """Yields the choices of the compiler's, other than its usual ones, under which the case costs less."""
    candidates = (
        Switch("heuristic", knob.part, knob.title, switches.with_settings(knob.settings))
        for knob in switches.COST_KNOBS
    )
    return _those_that_pass(runner, candidates)


def own_settings(runner: AblationRunner) -> Iterator[Switch]:
    """Yields the settings that the program changed, and whose default makes the case pass."""
    state = runner.case.state
    options = [f"inductor.{name.replace('-', '_')}" for name in state.options if state.backend == "inductor"]
    candidates = (
        Switch("setting", f"the setting {name}", f"Stop setting {name}", switches.with_default(name))
        for name in dict.fromkeys([*options, *state.settings])
    )
    return _those_that_pass(runner, candidates)


def _those_that_pass(runner: AblationRunner, candidates: Iterable[Switch]) -> Iterator[Switch]:
    remaining = list(candidates)
    for position, switch in enumerate(remaining):
        for soon in remaining[position : position + runner.workers.count]:
            runner.start(soon.code)
        if runner.trial(switch.title, switch.code).passed:
            # The caller seldom asks for another.
            runner.cancel_started()
            yield switch
