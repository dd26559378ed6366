"""Writes a call of `flex_attention` with its public arguments, leaving out those that have their defaults."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, without_unused
from torch_repro._case.graph import GETITEM, Build, Node, Var
from torch_repro._case.higher_order import Attention
from torch_repro._case.trace import Trace, TracedTensor
from torch_repro._torch.compat import spelling

INDEX_NAMES = ("batch", "head", "q_idx", "kv_idx")

_IMPORTED = ("AuxRequest", "BlockMask", "create_block_mask", "flex_attention")
_DEFAULT_BLOCK = (128, 128)
# The operator's results after the first, as `AuxRequest` names them.
_STATISTICS = {1: "lse", 2: "max_scores"}


def import_lines(script: str) -> list[str]:
    names = [name for name in _IMPORTED if re.search(rf"(?<![\w.]){name}(\(|\.from_)", script)]
    return [f"from torch.nn.attention.flex_attention import {', '.join(names)}"] if names else []


def without_spare_mask_tensors(case: Case, *, exact: bool) -> Case:
    """Drops the tensors of each block mask, which the public functions build. With `exact`, the KV ones stay."""
    calls = [(f.name, node.name) for f in case.functions for node in f.nodes if Attention.of(case, node)]
    for function_name, name in calls:
        caller = case.subgraphs.get(function_name, case.graph)
        flex = next((Attention.of(case, node) for node in caller.nodes if node.name == name), None)
        if flex:
            kept = flex.mask[:6] if exact and flex.is_masked else ()
            mask = (*kept, *[None] * (len(flex.mask) - len(kept) - 3), *flex.mask[-3:])
            case = case.with_function(flex.with_mask(caller, mask, flex.call.args[8]))
    return without_unused(case) if calls else case


def public_call(
    case: Case,
    trace: Trace,
    flex: Attention,
    score_mod: Any,
    mask_mod: Any,
    statistics: Collection[int],
    namer: Namer,
) -> list[Node]:
    """Gives the nodes of a public `flex_attention` call. The last of them is the call itself.

    `statistics` has the positions of the results that the graph reads, other than the first.
    """
    query, key, value, _, _, scale, options = flex.call.args[:7]
    nodes = _block_mask(case, flex, mask_mod, namer) if mask_mod else []
    query_shape, key_shape = _shape(trace, query), _shape(trace, key)
    width = query_shape[-1] if query_shape else None
    chosen = {
        name: option
        for name, option in options.items()
        if name not in spelling.ATTENTION_OWN_OPTIONS and option != spelling.ATTENTION_DEFAULTS.get(name)
    }
    requested = {_STATISTICS[place]: True for place in sorted(statistics)}
    keywords = {
        "score_mod": score_mod,
        "block_mask": Var(nodes[-1].name) if nodes else None,
        "scale": None if isinstance(width, int) and width and scale == 1 / math.sqrt(width) else scale,
        # It does no harm where the numbers of heads are equal.
        "enable_gqa": None if query_shape and query_shape[1:2] == key_shape[1:2] else True,
        "kernel_options": chosen or None,
        "return_aux": Build("AuxRequest", (), requested) if requested else None,
    }
    given = {name: argument for name, argument in keywords.items() if argument is not None}
    return [*nodes, Node(flex.call.name, "flex_attention", (query, key, value), given)]


def public_pick(pick: Node, namer: Namer) -> list[Node]:
    """Gives the nodes that read one result of a public `flex_attention` call.

    The function returns its statistics in one object and in base e, where the operator has them in base 2.
    """
    if not pick.args[1]:
        return [pick]
    aux = Node(namer("aux"), GETITEM, (pick.args[0], 1))
    statistic = Node(namer("statistic"), "getattr", (Var(aux.name), _STATISTICS[pick.args[1]]))
    return [aux, statistic, replace(pick, target="operator.truediv", args=(Var(statistic.name), math.log(2)))]


def _block_mask(case: Case, flex: Attention, mask_mod: Any, namer: Namer) -> list[Node]:
    query, key = flex.call.args[:2]
    batch, head = (name in flex.mask_mod.used for name in flex.mask_mod.params[:2])
    nodes: list[Node] = []

    def size(tensor: Any, dimension: int) -> Var:
        nodes.append(Node(namer("size"), ".size", (tensor, dimension)))
        return Var(nodes[-1].name)

    keywords: dict[str, Any] = {} if flex.block_size == _DEFAULT_BLOCK else {"BLOCK_SIZE": flex.block_size}
    if flex.mask[2] is not None:
        keywords |= {"mask_mod": mask_mod, "seq_lengths": (size(query, 2), size(key, 2))}
        return [*nodes, Node(namer("block_mask"), "BlockMask.from_kv_blocks", flex.mask[2:6], keywords)]
    sizes = (
        size(query, 0) if batch else None,
        size(query, 1) if head else None,
        size(query, 2),
        size(key, 2),
    )
    arguments = (mask_mod, *sizes, case.device.partition(":")[0])
    return [*nodes, Node(namer("block_mask"), "create_block_mask", arguments, keywords)]


def _shape(trace: Trace, tensor: Any) -> tuple[Any, ...]:
    """Gives a tensor's shape, or an empty tuple where it is not known, as inside a subgraph."""
    value = trace.values.get(tensor.name) if isinstance(tensor, Var) else None
    return value.layout.shape if isinstance(value, TracedTensor) else ()
