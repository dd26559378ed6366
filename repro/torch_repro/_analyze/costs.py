"""Analyzes a failure that is a cost: the line and the kernel that lose, and what each workaround wins back."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch_repro._analyze import ablations, kernels
from torch_repro._analyze.findings import Analysis, Culprit, Divergence, Place, ValueComparison, Workaround
from torch_repro._analyze.runner import AblationRunner, Trial
from torch_repro._analyze.workarounds import excluded_lines
from torch_repro._case.case import operations
from torch_repro._case.regions import Inlined
from torch_repro._failures.costs import Measurement
from torch_repro._failures.kinds import COST_KINDS
from torch_repro._store.manifest import Manifest
from torch_repro._torch.compat import switches

_PATIENCE_SECONDS = 3.0
_HALF_GOES = "At least half of the minified form's loss goes"


def cost_analysis(
    original: AblationRunner,
    minified: AblationRunner,
    manifest: Manifest,
    most_workarounds: int,
    notes: Sequence[str],
) -> Analysis:
    """Both runners have shown the failure. From here on, a trial passes if it wins back half of the loss."""
    measured = _wanting_half(original)
    _wanting_half(minified)
    original.progress.enter("looking for the part of the compiler at fault", minified.case.size_in_words)
    before_inductor = _before_inductor(minified)
    helping, culprits = itertools.tee(_helping_switches(minified))
    culprit = before_inductor or next(map(_culprit_of, culprits), None)

    def workarounds() -> Iterator[tuple[Workaround, list[Trial]]]:
        for switch in helping:
            if (trial := original.trial(switch.title, switch.code)).passed:
                kind = "fallback" if switch.layer == "fallback" else "setting"
                yield Workaround(kind, switch.title, switch.code), [trial]
        yield from itertools.islice(excluded_lines(original, minified.case), 1)

    found = [
        replace(workaround, gain=_gain(measured, trials))
        for workaround, trials in itertools.islice(workarounds(), most_workarounds)
    ]
    failure = original.trial().verdict.failure
    assert failure
    return Analysis(
        manifest,
        original.case.op_count,
        minified.case,
        failure.detail,
        ValueComparison(_places(original, minified, measured)),
        culprit
        or Culprit("inductor", "inductor", "No single switch wins back half of the minified form's loss."),
        tuple(found),
        (
            *minified.tried.items(),
            *((f"{title}, on the original", value) for title, value in original.tried.items()),
        ),
        kernels.generated_code(minified.trial()),
        tuple(notes),
        measured,
    )


def _wanting_half(runner: AblationRunner) -> Measurement:
    """Returns the runner's own measurement, and makes half of its loss the limit of later trials."""
    measured, (limit,) = runner.trial().verdict.measurement, runner.replay_options.limits
    assert measured
    limit = replace(limit, max_ratio=1, floor=measured.loss / 2, patience=_PATIENCE_SECONDS)
    runner.replay_options = replace(runner.replay_options, limits=(limit,))
    return measured


def _before_inductor(runner: AblationRunner) -> Culprit | None:
    backend = runner.case.state.backend
    if backend != "inductor":
        name = backend["python"] if isinstance(backend, dict) else backend
        return Culprit("backend", f"the backend {name}", "Inductor takes no part.")
    if runner.case.stage != "dynamo":
        return None
    simpler = runner.case.with_state(backend=switches.AUTOGRAD, mode=None, options={})
    if runner.trial(f"The backend {switches.AUTOGRAD}", case=simpler).verdict.value != "reproduced":
        return None
    evidence = f"The backend `{switches.AUTOGRAD}`, which generates no code, has half of the loss or more."
    return Culprit("aot_autograd", "AOTAutograd", evidence)


def _helping_switches(runner: AblationRunner) -> Iterator[ablations.Switch]:
    """Yields the first switch of each sort that helps the minified form."""
    if runner.case.state.backend == "inductor":
        yield from itertools.islice(ablations.own_settings(runner), 1)
        yield from itertools.islice(ablations.cost_knobs(runner), 1)
        yield from itertools.islice(ablations.fallbacks(runner, "lowering", "decomposition"), 1)


def _culprit_of(switch: ablations.Switch) -> Culprit:
    if switch.layer == "fallback":
        return Culprit(
            "lowering", f"the code for {switch.part}", f"{_HALF_GOES} when eager's kernel runs it."
        )
    return Culprit(switch.layer, switch.part, f"{_HALF_GOES} without it.")


def _gain(before: Measurement, trials: list[Trial]) -> float:
    """The losses of several graphs add up. For memory they may not, and the gain is then larger than this says."""
    left = sum(trial.verdict.measurement.loss for trial in trials if trial.verdict.measurement)
    return round(1 - left / before.loss, 2)


def _places(
    original: AblationRunner, minified: AblationRunner, measured: Measurement
) -> tuple[Divergence, ...]:
    """Gives one place for each source line of the minified form, those in the parts that lose the most first."""
    kind, small = COST_KINDS[measured.kind], operations(Inlined.of(minified.case).case.graph)
    needed = {(node.op, node.source, node.module) for node in small}
    nodes = [
        node
        for node in Inlined.of(original.case).case.graph.nodes
        if (node.op, node.source, node.module) in needed
    ]
    places: dict[str, Divergence] = {}
    for part in measured.parts:
        for node in reversed(nodes):
            if node.name in part.nodes and node.source not in places:
                kernel, code = kernels.kernel_for(original.trial(), [node.name], last=part.backward)
                against = f", against {kind.amount(part.baseline)} ({kind.baseline_name})" * bool(
                    part.baseline
                )
                detail = f"its {kind.part_noun} costs {kind.amount(part.compiled)}{against}"
                places[node.source] = Divergence(
                    Place.of(node), (), detail, None, part.backward, True, kernel, code
                )
    for node in reversed(nodes or small):
        places.setdefault(node.source, Divergence(Place.of(node)))
    return tuple(places.values())
