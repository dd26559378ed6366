"""Finds the switches that make a case pass. Each search is lazy, as most callers want only the first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch_repro._analyze.runner import AblationRunner
from torch_repro._torch.compat import switches

# A graph that could not be minified may meet hundreds of parts.
_MOST_PARTS = 12
_MOST_PATTERNS_TOGETHER = 4


@dataclass(frozen=True)
class Switch:
    """`part` is what it switches off, and `title` tells a user to do so."""

    layer: str
    part: str
    title: str
    code: str


def patterns(runner: AblationRunner) -> Iterator[Switch]:
    """Once a pattern is off, a variant of it with the same fault may match in its place."""
    acting = runner.trial().acting("pattern")
    for name in acting[:_MOST_PARTS]:
        names = [name]
        while len(names) <= _MOST_PATTERNS_TOGETHER:
            part = f"the pattern{'s' * (len(names) > 1)} {', '.join(names)}"
            switch = Switch("pattern", part, f"Turn off {part}", switches.without_patterns(names))
            trial = runner.trial(switch.title, switch.code)
            if trial.passed:
                yield switch
            if trial.passed or not (new := [n for n in trial.acting("pattern") if n not in acting + names]):
                break
            names += new


def passes(runner: AblationRunner) -> Iterator[Switch]:
    found = (
        Switch("pass", f"the graph pass {name}", f"Skip the graph pass {name}", switches.without_pass(name))
        for name in runner.trial().acting("pass")[:_MOST_PARTS]
    )
    return _curing(runner, found)


def fallbacks(runner: AblationRunner, *layers: str) -> Iterator[Switch]:
    """Of the operators that were met in these layers. `part` is the operator."""
    found = (
        Switch("fallback", op, f"Run {op} with eager's kernel", switches.falling_back(op))
        for op in runner.trial().acting(*layers)[:_MOST_PARTS]
    )
    return _curing(runner, found)


def knobs(runner: AblationRunner, *layers: str) -> Iterator[Switch]:
    """Of these layers, or of all."""
    devices = {"", *(tensor.device.partition(":")[0] for tensor in runner.case.tensors.values())}
    found = (
        Switch(knob.layer, knob.part, f"Turn off {knob.part}", switches.with_setting(knob.name, knob.value))
        for knob in switches.KNOBS
        if knob.device in devices or (knob.device == "cpu" and len(devices) == 1)
        if knob.layer in layers or not layers
    )
    return _curing(runner, found)


def own_settings(runner: AblationRunner) -> Iterator[Switch]:
    """Of those that the program changed."""
    state = runner.case.state
    options = [f"inductor.{name.replace('-', '_')}" for name in state.options if state.backend == "inductor"]
    found = (
        Switch("setting", f"the setting {name}", f"Stop setting {name}", switches.with_default(name))
        for name in dict.fromkeys([*options, *state.settings])
    )
    return _curing(runner, found)


def _curing(runner: AblationRunner, found: Iterable[Switch]) -> Iterator[Switch]:
    return (switch for switch in found if runner.trial(switch.title, switch.code).passed)
