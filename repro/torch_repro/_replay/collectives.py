"""Which values of a graph come from other ranks. A replay has no peers, so its own differ from the job's."""

from torch_repro._case.case import Case
from torch_repro._case.graph import Node
from torch_repro._case.inputs import Wrapper


def depending_on_peers(case: Case) -> set[str]:
    """The nodes that are, or may read the result of, a collective."""
    if not case.state.process_groups:
        return set()
    # Any operation on a distributed tensor subclass may communicate.
    found = {name for name, tensor in case.tensors.items() if isinstance(tensor.data, Wrapper)}
    written = False
    for node in case.graph.nodes:
        if written or _communicates(case, node) or not found.isdisjoint(node.operands):
            found.add(node.name)
            # A write reaches every alias of its target.
            if node.op.endswith("_") or node.op == "setitem" or node.target.startswith("operator.i"):
                written = True
                found.update(case.inputs, (other.name for other in case.graph.nodes))
    return found


def _communicates(case: Case, node: Node) -> bool:
    bodies = (case.subgraphs[name] for name in node.operands if name in case.subgraphs)
    inside = any(_communicates(case, inner) for body in bodies for inner in body.nodes)
    return inside or "c10d" in node.target or "distributed" in node.target
