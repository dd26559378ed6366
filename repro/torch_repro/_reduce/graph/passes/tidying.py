"""The pass that does the usual work of several others in one verdict."""

from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.dynamism import specialized
from torch_repro._case.edit import without_unused
from torch_repro._case.settings import settings_of
from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.passes.sizes import with_tiny_sizes
from torch_repro._reduce.graph.passes.tensors import generate_values
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose

# With more, some operations may yet be removed, and tiny sizes could make the bug need them.
FEW_OPERATIONS = 2


def tidy_up(view: GraphView) -> Proposals:
    """Drops the saved values, the user's code and the settings that the user did not choose. Few bugs need any."""
    if view.case.op_count <= FEW_OPERATIONS:
        yield propose("simplest", simplest_form(view))
    yield propose("tidy", _tidied(view))


def simplest_form(view: GraphView) -> Case:
    """Tidies a case, and makes its sizes static and tiny as well."""
    case = _tidied(view)
    return with_tiny_sizes(without_unused(specialized(case, case.symbols)))


def _tidied(view: GraphView) -> Case:
    case = next((proposal.case for proposal in generate_values(view)), view.case)
    for setting in settings_of(case.state):
        if not setting.is_chosen:
            case = replace(case, state=setting.dropped_from(case.state))
    return replace(case, imports=(), prelude=())
