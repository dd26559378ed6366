"""Finds the values of a graph that depend on something outside it: other ranks, or the state of the user's own code.

A replay has neither the job's peers nor its variables, so those values may rightly differ from the job's.
"""

import re

from torch_repro._case.case import Case
from torch_repro._case.graph import Node
from torch_repro._case.higher_order import bodies_of
from torch_repro._case.inputs import Wrapper

_TORCH_LIBRARY = re.compile(
    r"aten|prims|higher_order|profiler|inductor|mkl|mkldnn|onednn|quantized(_decomposed)?"
    r"|_?c10d(_functional(_autograd)?)?|_dtensor|fsdp|symm_mem"
)


def is_custom_operator(path: str) -> bool:
    return path.startswith("torch.ops.") and not _TORCH_LIBRARY.fullmatch(path.split(".")[2])


def depending_on_outside(case: Case) -> set[str]:
    # Any operation on a distributed tensor subclass may communicate.
    wrappers = {name for name, tensor in case.tensors.items() if isinstance(tensor.data, Wrapper)}
    found = wrappers if case.state.process_groups else set()
    for node in case.graph.nodes:
        if _looks_outside(case, node) or not found.isdisjoint(node.operands):
            found.add(node.name)
            if _may_write(case, node):
                # A write reaches every alias of its target.
                return {*case.inputs, *(other.name for other in case.graph.nodes)}
    return found


def _looks_outside(case: Case, node: Node) -> bool:
    is_library = node.target.startswith((".", "torch.", "operator.", "math.", "getattr"))
    communicates = "c10d" in node.target or "distributed" in node.target
    inside = any(_looks_outside(case, inner) for body in bodies_of(case, node) for inner in body.nodes)
    return inside or communicates or not is_library or is_custom_operator(node.target)


def _may_write(case: Case, node: Node) -> bool:
    in_place = node.op.endswith("_") or node.op == "setitem" or node.target.startswith("operator.i")
    return in_place or "out" in node.kwargs or node.name not in case.graph.used
