"""Searches for workarounds. Candidates are tried on the minified form, and then confirmed on the original."""

import itertools
from collections.abc import Iterator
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
    original: AblationRunner, minified: AblationRunner, culprit: Culprit
) -> Iterator[Workaround]:
    """Yields workarounds that make the original pass: at most one of each kind, the narrowest first."""

    def verified(kind: str, candidates: Iterator[ablations.Switch]) -> Iterator[Workaround]:
        for switch in itertools.islice(candidates, _TRIES_OF_A_KIND):
            if original.trial(switch.title, switch.code).passed:
                yield Workaround(kind, switch.title, switch.code)

    in_inductor = culprit.layer not in ("graph", "aot_autograd", "backend")
    knob_layers = ["pattern"] if culprit.layer == "pattern" else []
    kinds = (
        *itertools.starmap(verified, _narrow_switches(minified, in_inductor=in_inductor).items()),
        _static_shapes(original, minified.case),
        verified("setting", ablations.knobs(minified, *knob_layers) if in_inductor else iter(())),
        (workaround for workaround, _ in excluded_lines(original, minified.case)),
    )
    return (workaround for kind in kinds for workaround in itertools.islice(kind, 1))


def start_first_candidate(original: AblationRunner, minified: AblationRunner) -> None:
    """Starts the first trial of the original that `workarounds_for` asks for, for any culprit in Inductor."""
    # The report lists the trials in the order in which the analysis asks for them.
    searches = _narrow_switches(replace(minified, tried={}), in_inductor=True)
    if switch := next(itertools.chain(*searches.values()), None):
        original.start(switch.code)


def _narrow_switches(minified: AblationRunner, *, in_inductor: bool) -> dict[str, Iterator[ablations.Switch]]:
    """Gives the searches for one named thing to switch off, by kind of workaround and the narrowest first."""
    if not in_inductor:
        return {"own_setting": ablations.own_settings(minified)}
    return {
        "pattern": ablations.patterns(minified),
        "own_setting": ablations.own_settings(minified),
        "pass": ablations.passes(minified),
        "fallback": ablations.fallbacks(minified, "lowering", "decomposition"),
    }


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


def excluded_lines(original: AblationRunner, minified: Case) -> Iterator[tuple[Workaround, list[Trial]]]:
    """Yields workarounds that keep some of the user's lines out of compiling, each with the trials of what is left.

    The graph break leaves several graphs, and each of them has to pass when it is given eager's values.
    """
    case = original.case
    present = {node.source for node in case.graph.nodes if node.source}
    lines = list(
        dict.fromkeys(node.source for node in reversed(minified.graph.nodes) if node.source in present)
    )
    if case.stage != "dynamo" or case.state.fullgraph or not lines or not (values := original.trace()):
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
