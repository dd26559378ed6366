"""The pass that does the usual work of several others in one verdict."""

from dataclasses import replace

from torch_repro._case.settings import settings_of
from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.passes.tensors import generate_values
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose


def tidy_up(view: GraphView) -> Proposals:
    """Few bugs need the saved values, the user's code, or what the program happened to run under."""
    case = next((proposal.case for proposal in generate_values(view)), view.case)
    for setting in settings_of(case.state):
        case = case if setting.is_chosen else replace(case, state=setting.dropped_from(case.state))
    yield propose("tidy", replace(case, imports=(), prelude=()))
