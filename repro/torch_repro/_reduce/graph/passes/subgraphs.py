"""Passes over the bodies of higher-order operators."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch_repro._case import syntax
from torch_repro._case.case import Case, operations, picked_from
from torch_repro._case.cut import without_aten_positions
from torch_repro._case.edit import SUBGRAPH_PREFIX, Namer, bypassed, without_dead_nodes, without_unused
from torch_repro._case.graph import Function, Node, Ref, Var, leaves, substitution
from torch_repro._case.higher_order import (
    Attention,
    AutogradFunction,
    bodies_of,
    is_list,
    whole_operands,
    without_grad_switches,
)
from torch_repro._case.inputs import Full, Tensor
from torch_repro._reduce.graph import signatures
from torch_repro._reduce.graph.aliasing import aliased_results
from torch_repro._reduce.graph.passes.proposal import Edit, Proposals, in_chunks
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose
from torch_repro._torch.compat import spelling

_IN_PLACE = tuple(target.replace(".", ".i").rstrip("_") for target in syntax.BINARY)


def inline_subgraphs(view: GraphView) -> Proposals:
    """Replaces the call of a higher-order operator with one of its bodies."""
    case, aliased = view.case, aliased_results(view.case)
    for function in case.functions:
        for node in function.nodes:
            for way, (body, arguments) in enumerate(_ways_to_inline(case, node)):
                inlined = case.with_function(_inlined(case, function, node, body, arguments))
                if aliased_results(inlined) <= aliased:
                    yield propose((node.name, way), without_unused(inlined))


def drop_subgraph_results(view: GraphView) -> Proposals:
    """Drops the results that no caller reads, with the operations that only feed them."""
    return _in_chunks(view.case, signatures.unused_results(view.case))


def drop_subgraph_arguments(view: GraphView) -> Proposals:
    """Drops the parameters that no body reads, with their operands at each call."""
    return _in_chunks(view.case, signatures.unused_parameters(view.case))


def drop_block_masks(view: GraphView) -> Proposals:
    """Gives `flex_attention` a constant mask that masks nothing. Dynamo builds even that with some 30 operations."""
    case = view.case
    calls = [node.name for node in case.graph.nodes if Attention.of(case, node)]
    return _in_chunks(case, {name: functools.partial(_unmasked, name) for name in calls})


def shrink_subgraphs(view: GraphView) -> Proposals:
    """Replaces an operation in a body with another value of that body.

    A body's values change from call to call, so no recorded value can be fed in.
    """
    case, aliased = view.case, aliased_results(view.case)
    for body in case.subgraphs.values():
        pure = {node.name for node in body.nodes if not node.op.endswith("_") and node.op != "setitem"}
        # Picks are skipped: the whole tuple would take their place, and Dynamo makes no body that returns one.
        for node in reversed(operations(body)):
            operands = [name for name in node.operands if name not in case.subgraphs]
            for name in dict.fromkeys([*body.params[:1], *operands, *body.params[:3]]):
                shorter = case.with_function(without_dead_nodes(bypassed(body, {node.name: Var(name)}), pure))
                if aliased_results(shorter) <= aliased:
                    yield propose((body.name, node.name, name), without_unused(shorter))


def _in_chunks(case: Case, edits: dict[Hashable, Edit]) -> Proposals:
    for proposal in in_chunks(case, edits):
        yield replace(proposal, case=without_aten_positions(proposal.case))


def _ways_to_inline(case: Case, call: Node) -> Iterator[tuple[Function, Sequence[Any]]]:
    """Yields each body that could replace the call, with the arguments for its parameters."""
    bodies = bodies_of(case, call)
    if not bodies or Attention.of(case, call):
        return
    if function := AutogradFunction.of(case, call):
        forward = replace(without_grad_switches(function.forward), result=function.outputs)
        yield without_dead_nodes(forward, set(function.forward.used) - _writers(forward)), call.args[2:]
    elif operands := whole_operands(case, call):
        yield from ((body, operands.given(call)) for body in bodies)
    else:
        # The layout is not known, so the operands at both ends are tried, and the first result too.
        given = [
            leaf for leaf in leaves(call.args) if isinstance(leaf, Var) and leaf.name not in case.subgraphs
        ]
        for body in bodies:
            if (count := len(body.params)) <= len(given):
                for start in dict.fromkeys((len(given) - count, 0)):
                    yield body, given[start : start + count]
                    if is_list(body.result) and body.result:
                        yield replace(body, result=body.result[0]), given[start : start + count]


def _inlined(case: Case, caller: Function, call: Node, body: Function, arguments: Sequence[Any]) -> Function:
    namer = Namer.beside(case)
    names = {node.name: namer(node.op) for node in body.nodes}
    values: dict[str, Any] = dict(zip(body.params, arguments, strict=True))
    body = body.map(substitution(values | {old: Var(new) for old, new in names.items()}))
    position = caller.nodes.index(call)
    nodes = (
        *caller.nodes[:position],
        *(replace(n, name=names[n.name]) for n in body.nodes),
        *caller.nodes[position:],
    )
    replacements = {call.name: body.result}
    for node in caller.nodes:
        whole = replacements.get(picked_from(node) or "")
        if isinstance(whole, tuple | list) and -len(whole) <= node.args[1] < len(whole):
            replacements[node.name] = whole[node.args[1]]
    whole_body = replace(caller, nodes=nodes)
    # What was computed only for the operator, such as its predicate, goes with it.
    removable = {*caller.used, *body.used} - _writers(whole_body)
    return without_dead_nodes(bypassed(whole_body, replacements), removable)


def _writers(function: Function) -> set[str]:
    """Returns the in-place operations, which may matter though nothing reads their results."""
    return {node.name for node in function.nodes if node.op.endswith("_") or node.target in _IN_PLACE}


def _unmasked(name: str, case: Case) -> Case:
    call = next((node for node in case.graph.nodes if node.name == name), None)
    if not call or not (attention := Attention.of(case, call)):
        return case
    namer = Namer.beside(case)
    counts, indices, mask_mod = namer("num_blocks"), namer("indices"), namer(f"{SUBGRAPH_PREFIX}no_mask")
    params = tuple(map(namer, ("batch", "head", "query_index", "key_index")))
    true = replace(
        call,
        name=namer("new_ones"),
        target=".new_ones",
        args=(Var(params[0]), ()),
        kwargs={"dtype": Ref("torch.bool")},
    )
    # One block holds everything, so the keys' side and the queries' side are alike.
    side = (Var(counts), Var(indices), None, None)
    rest = [None] * (len(attention.mask) - 13)
    mask = (1, 1, *side, *side, *rest, spelling.UNMASKED_BLOCK, spelling.UNMASKED_BLOCK, Var(mask_mod))
    graph = attention.with_mask(case.graph, mask, ())
    tensors = {
        counts: Tensor(Full(1), (1, 1, 1), "int32", device=case.device),
        indices: Tensor(Full(0), (1, 1, 1, 1), "int32", device=case.device),
    }
    return (
        case.with_inputs(tensors)
        .with_function(Function(mask_mod, params, (true,), Var(true.name)))
        .with_function(replace(graph, params=(*graph.params, counts, indices)))
    )
