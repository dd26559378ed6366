"""The pass that moves a case between the Dynamo and ATen stages."""

from dataclasses import replace

from torch_repro._reduce.graph.passes.proposal import Proposals
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose


def change_stage(view: GraphView) -> Proposals:
    """Proposes an ATen graph as a Dynamo case, or the ATen graphs that a Dynamo case is compiled through.

    Any graph can be given to `torch.compile`. An ATen graph is simpler only if it has fewer operations.
    """
    case = view.case
    if case.stage != "dynamo":
        yield propose("dynamo", replace(case, stage="dynamo").with_state(aten={}))
    elif case.op_count > 1 and case.state.backend == "inductor":
        for index, lowered in enumerate(view.aten_cases):
            if lowered.op_count < case.op_count:
                yield propose(index, lowered)
