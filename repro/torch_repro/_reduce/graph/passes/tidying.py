"""The pass that does the usual work of several others in one verdict."""

from dataclasses import replace

from torch_repro._case.settings import settings_of
from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.passes.tensors import generate_values
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose


def tidy_up(view: GraphView) -> Proposals:
    """Drops the saved values, the user's code and the settings that the user did not choose. Few bugs need any."""
    case = next((proposal.case for proposal in generate_values(view)), view.case)
    for setting in settings_of(case.state):
        if not setting.is_chosen:
            case = replace(case, state=setting.dropped_from(case.state))
    yield propose("tidy", replace(case, imports=(), prelude=()))
