"""Searches for workarounds. Candidates are tried on the minified form, and then confirmed on the original."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from torch_repro._analyze import ablations
from torch_repro._analyze.findings import Culprit, Workaround
from torch_repro._analyze.runner import AblationRunner, Trial
from torch_repro._case.case import Case
from torch_repro._case.cut import cut, mode_changes
from torch_repro._case.dynamism import specialized
from torch_repro._case.trace import Trace
from torch_repro._torch.compat import switches

# Each costs a compilation of the whole graph.
_TRIES_OF_A_KIND = 2
_MOST_SINGLE_LINES = 3


def workarounds_for(
    original: AblationRunner, minified: AblationRunner, culprit: Culprit, trace: Callable[[], Trace | None]
) -> Iterator[Workaround]:
    """Yields workarounds that make the original pass: at most one of each kind, the narrowest first."""

    def verified(kind: str, candidates: Iterator[ablations.Switch]) -> Iterator[Workaround]:
        for switch in itertools.islice(candidates, _TRIES_OF_A_KIND):
            if original.trial(switch.title, switch.code).passed:
                yield Workaround(kind, switch.title, switch.code)

    def of_inductor(
        search: Callable[..., Iterator[ablations.Switch]], *layers: str
    ) -> Iterator[ablations.Switch]:
        if culprit.layer not in ("graph", "aot_autograd", "backend"):
            yield from search(minified, *layers)

    knob_layers = ["pattern"] if culprit.layer == "pattern" else []
    kinds = (
        verified("pattern", of_inductor(ablations.patterns)),
        verified("own_setting", ablations.own_settings(minified)),
        verified("pass", of_inductor(ablations.passes)),
        verified("fallback", of_inductor(ablations.fallbacks, "lowering", "decomposition")),
        _static_shapes(original, minified.case),
        verified("setting", of_inductor(ablations.knobs, *knob_layers)),
        (workaround for workaround, _ in excluded_lines(original, minified.case, trace)),
    )
    return (workaround for kind in kinds for workaround in itertools.islice(kind, 1))


def start_first_candidate(original: AblationRunner, minified: AblationRunner) -> None:
    """Starts the first trial of the original that `workarounds_for` asks for, for any culprit in Inductor."""
    # The report lists the trials in the order in which the analysis asks for them.
    unlisted = replace(minified, tried={})
    candidates = itertools.chain(
        ablations.patterns(unlisted),
        ablations.own_settings(unlisted),
        ablations.passes(unlisted),
        ablations.fallbacks(unlisted, "lowering", "decomposition"),
    )
    if switch := next(candidates, None):
        original.start(switch.code)


def _static_shapes(original: AblationRunner, minified: Case) -> Iterator[Workaround]:
    title = "Compile for static shapes, as dynamic=False does"
    case = original.case
    # A size that depends on data stays dynamic whatever the user sets.
    fixable = case.symbols and not any(symbol.unbacked for symbol in case.symbols.values())
    if (
        minified.symbols
        and fixable
        and case.stage != "aoti"
        and original.trial(title, case=specialized(case, case.symbols).with_state(dynamic=False)).passed
    ):
        yield Workaround("static_shapes", title, switches.with_static_shapes())


def excluded_lines(
    original: AblationRunner, minified: Case, trace: Callable[[], Trace | None]
) -> Iterator[tuple[Workaround, list[Trial]]]:
    """Yields workarounds that keep some of the user's lines out of compiling, each with the trials of what is left.

    The graph break leaves several graphs, and each of them has to pass when it is given eager's values.
    """
    case = original.case
    present = {node.source for node in case.graph.nodes if node.source}
    lines = list(
        dict.fromkeys(node.source for node in reversed(minified.graph.nodes) if node.source in present)
    )
    if case.stage != "dynamo" or case.state.fullgraph or not lines or not (values := trace()):
        return
    choices = [[line] for line in lines[:_MOST_SINGLE_LINES]] + ([lines[::-1]] if len(lines) > 1 else [])
    for chosen in choices:
        title = f"Keep {', '.join(chosen)} out of compiling"
        pieces = _pieces(case, values, set(chosen))
        # With no piece left, this would be not compiling the graph.
        if pieces and all(original.trial(title, case=piece).passed for piece in pieces):
            yield (
                Workaround("line", title, switches.keeping_out(chosen)),
                [original.trial(case=piece) for piece in pieces],
            )


def _pieces(case: Case, trace: Trace, lines: set[str]) -> list[Case]:
    """Splits the graph at these lines. Each piece keeps the calls that enter and leave modes such as autocast."""
    modes = set(mode_changes(case.graph, trace))
    runs = itertools.groupby(case.graph.nodes, lambda node: node.source in lines)
    kept = ({node.name for node in run} for left_out, run in runs if not left_out)
    return [cut(case, trace, names | modes) for names in kept if names - modes]
