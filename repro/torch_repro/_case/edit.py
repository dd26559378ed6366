"""Edits that leave a case well-formed: renaming, removing dead code, and moving to another device."""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.graph import Function, Var, map_leaves, paths, substitution
from torch_repro._case.inputs import (
    Constant,
    Input,
    Size,
    Stored,
    Tensor,
    ViewOf,
    Wrapper,
    needs,
    rewrite_symbols,
    symbols_in,
)

SUBGRAPH_PREFIX = "subgraph_"
ACCELERATORS = (
    "cuda",
    "hpu",
    "ipu",
    "maia",
    "mlu",
    "mps",
    "mtia",
    "musa",
    "npu",
    "privateuseone",
    "xla",
    "xpu",
)

_RESERVED = frozenset(
    [*keyword.kwlist, *dir(builtins), "graph", "inputs", "make", "math", "operator", "sys", "torch", "v1"]
)


class Namer:
    """Hands out identifiers that are all different."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*_RESERVED, *taken}
        self._counts: dict[str, int] = {}

    @classmethod
    def beside(cls, case: Case) -> "Namer":
        local = (name for f in case.functions for name in (f.name, *f.params, *(n.name for n in f.nodes)))
        return cls([*case.inputs, *local, *global_names(case)])

    def __call__(self, preferred: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", preferred).strip("_")[-60:].lstrip("_") or "value"
        name = stem = "v" + stem if stem[0].isdigit() else stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def dotted_names(case: Case) -> Iterator[str]:
    """Yields the dotted name of every function, class and constant that the graph and its inputs refer to."""
    for function in case.functions:
        yield from (node.target for node in function.nodes if not node.target.startswith("."))
        yield from paths([[(node.args, node.kwargs) for node in function.nodes], function.result])
    for declared in case.inputs.values():
        match declared:
            case Constant(value):
                yield from paths(value)
            case Tensor(data=Wrapper(cls, _, context)):
                yield from paths((cls, context))


def global_names(case: Case) -> set[str]:
    """Returns the module-level names that the case needs, which a variable must not shadow."""
    roots = {path.partition(".")[0] for path in (*dotted_names(case), *case.imports)}
    defined = re.findall(r"^(?:def |class |import |from \S+ import )?(\w+)", "\n".join(case.prelude), re.M)
    return roots | set(defined)


def without_dead_nodes(function: Function, removable: set[str]) -> Function:
    """Drops the nodes in `removable` whose results nothing reads."""
    live, kept = set(replace(function, nodes=()).used), []
    for node in reversed(function.nodes):
        if node.name in live or node.name not in removable:
            live.update(node.operands)
            kept.append(node)
    return replace(function, nodes=tuple(reversed(kept)))


def bypassed(function: Function, replacements: dict[str, Any]) -> Function:
    """Drops the named nodes, and gives their readers these arguments in their place."""
    resolved: dict[str, Any] = {}
    change, nodes = substitution(resolved), []
    for node in function.nodes:
        if node.name in replacements:
            resolved[node.name] = map_leaves(replacements[node.name], change)
        else:
            nodes.append(node.map(change))
    return replace(function, nodes=tuple(nodes), result=map_leaves(function.result, change))


def without_unused(case: Case, *, keep: Iterable[str] = ()) -> Case:
    """Drops the parameters, declarations, subgraphs and guards that the graph does not need."""
    wanted = set()
    pending = [*case.graph.free, *keep, *(name for name in case.graph.used if name in case.graph.params)]
    while pending:
        name = pending.pop()
        if name not in wanted:
            wanted.add(name)
            pending += case.subgraphs[name].free if name in case.subgraphs else needs(case.inputs[name])
    read = {*case.graph.used, *keep, *case.symbols}
    params = tuple(name for name in case.graph.params if name in wanted and name in read)
    return replace(
        case,
        graph=replace(case.graph, params=params),
        inputs={name: item for name, item in case.inputs.items() if name in wanted},
        subgraphs={name: body for name, body in case.subgraphs.items() if name in wanted},
        guards=tuple(guard for guard in case.guards if wanted.issuperset(symbols_in(guard))),
    )


def renamed(case: Case, names: dict[str, str]) -> Case:
    """Renames variables throughout the case. The new names must not collide."""

    def new(name: str) -> str:
        return names.get(name, name)

    change = substitution({old: Var(name) for old, name in names.items()})

    def function(body: Function) -> Function:
        body = body.map(change)
        nodes = tuple(replace(node, name=new(node.name)) for node in body.nodes)
        return Function(new(body.name), tuple(map(new, body.params)), nodes, body.result)

    def declaration(item: Input) -> Input:
        item = with_symbols(item, dict(names))
        match item:
            case Constant(value):
                return Constant(map_leaves(value, change))
            case Tensor(data=Stored(storage)):
                return replace(item, data=Stored(new(storage)))
            case Tensor(data=ViewOf(base)):
                return replace(item, data=ViewOf(new(base)))
            case Tensor(data=Wrapper() as wrapper):
                return replace(item, data=replace(wrapper, inner=map_leaves(wrapper.inner, change)))
        return item

    return replace(
        case,
        graph=function(case.graph),
        subgraphs={new(name): function(body) for name, body in case.subgraphs.items()},
        inputs={new(name): declaration(item) for name, item in case.inputs.items()},
        guards=tuple(str(rewrite_symbols(guard, names)) for guard in case.guards),
    )


def with_symbols(item: Input, replacements: dict[str, object]) -> Input:
    """Returns the declaration with its symbols renamed, or fixed at numbers."""
    if isinstance(item, Size):
        size = rewrite_symbols(item.expression, replacements)
        return Size(size) if isinstance(size, str) else Constant(size)
    if not isinstance(item, Tensor):
        return item
    return replace(
        item,
        shape=tuple(rewrite_symbols(dim, replacements) for dim in item.shape),
        stride=item.stride and tuple(rewrite_symbols(dim, replacements) for dim in item.stride),
        offset=rewrite_symbols(item.offset, replacements),
    )


def on_device(case: Case, device: str) -> Case:
    """Moves everything that is on an accelerator to `device`. A case that uses none is moved from the CPU."""
    kind = device.partition(":")[0]
    used = {tensor.device.partition(":")[0] for tensor in case.tensors.values()}
    present = (used | {case.device.partition(":")[0], *case.state.autocast}) - {"cpu"}
    moved = ({*ACCELERATORS, *present} - {"meta"}) if kind == "cpu" else (present or {"cpu"})

    def move(leaf: object) -> object:
        if isinstance(leaf, str) and re.fullmatch(rf"({'|'.join(moved)})(:\d+)?", leaf):
            return device if ":" in leaf else kind
        return leaf

    for function in case.functions:
        nodes = [
            replace(node, target=".to", args=(node.args[0], device), kwargs={})
            if node.target.startswith(".") and node.op in ACCELERATORS
            else node
            for node in function.nodes
        ]
        case = case.with_function(replace(function, nodes=tuple(nodes)).map(move))
    tensors = {
        name: replace(tensor, device=str(move(tensor.device))) for name, tensor in case.tensors.items()
    }
    return case.with_inputs(tensors).with_state(
        autocast={move(where): dtype for where, dtype in case.state.autocast.items()},
        random_state={
            where: blob for where, blob in case.state.random_state.items() if where in ("cpu", kind)
        },
    )
