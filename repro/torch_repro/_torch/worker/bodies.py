"""Turns each body of a higher-order operator into a case of its own, with the values that it was called on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, without_unused
from torch_repro._case.graph import Function, Var, variables
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import save_values
from torch_repro._torch.compat import tensors
from torch_repro._torch.worker import effects


def called_bodies(loaded: Loaded) -> list[Case]:
    """Returns a case for each body, from its first call in an eager run. A branch that is not taken has none."""
    case, found = loaded.case, dict[str, Case]()

    def recorder(body: Function) -> Callable[..., None]:
        def record(*arguments: Any) -> None:
            # Some operators also trace their bodies, or call them under vmap.
            if body.name not in found and all(map(tensors.has_memory, tensors.tensors_in(arguments))):
                found[body.name] = _as_case(loaded, body, arguments)

        return record

    values = loaded.inputs()
    module = loaded.module(values, eager=True)
    for name, held in module.named_children():
        if isinstance(held, torch.fx.GraphModule):
            with held.graph.inserting_before(held.graph.output_node()):
                call = held.graph.call_function(
                    recorder(case.subgraphs[name]), tuple(held.graph.find_nodes(op="placeholder"))
                )
            # Before the body's own operations, which may write to its arguments.
            next(node for node in held.graph.nodes if node.op != "placeholder").prepend(call)
            held.recompile()
    effects.run(loaded, effects.Eager(module).run, values)
    return list(found.values())


def _as_case(loaded: Loaded, body: Function, arguments: tuple[Any, ...]) -> Case:
    case, given = loaded.case, dict(zip(body.params, arguments, strict=True))
    with tensors.unobserved():
        declared = save_values(given, loaded.blobs, Namer.beside(case), ObjectNames())
    graph = replace(body, name="graph", result=tuple(map(Var, variables(body.result))))
    return without_unused(replace(case, graph=graph, inputs=case.inputs | declared))
