"""Derives the ATen graphs of a case, each as a case of its own."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.graph import Node
from torch_repro._case.serialized import SerializedCase
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat import backends, evidence, hooks, process
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.stages import Compilation
from torch_repro._torch.worker.tracker import tracker


def aten_cases(serialized: SerializedCase, builds: bool) -> list[Case]:
    """Returns the forward and then the backward ATen graph as cases, as far as compiling gets.

    A graph that never ran gets generated inputs.
    """
    loaded = state.load(serialized)
    case = loaded.case
    nodes = {node.name: node for function in case.functions for node in function.nodes}
    lowered: list[Case] = []

    def watch(
        module: Any, examples: Any, keywords: Any, compile: Callable[[], Any]
    ) -> tuple[Any, hooks.Run | None]:
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        origins = [
            next((nodes[name] for name in evidence.origins(call) if name in nodes), Node("", ""))
            for call in calls
        ]
        with torch.no_grad():
            recording = Recording(module, examples, "aot", backends.Backend("inductor"), aten=keywords)
        position = len(lowered)

        def save(arguments: Sequence[Any]) -> None:
            recorded = recording.case(arguments, serialized.blobs)
            placed = [
                replace(node, source=origin.source, module=origin.module, function=origin.function)
                for node, origin in zip(recorded.graph.nodes, origins, strict=True)
            ]
            kept = replace(case.state, backward=False, compiled_autograd=False, autocast={}, aten=keywords)
            if kept.grad_mode == "enabled" and any(item.requires_grad for item in recorded.tensors.values()):
                # Autograd is off while an ATen graph runs. Otherwise its `out=` kernels would refuse a weight.
                kept = replace(kept, grad_mode="no_grad")
            graph = replace(recorded.graph, nodes=tuple(placed))
            lowered[position:] = [
                replace(recorded, graph=graph, imports=case.imports, prelude=case.prelude, state=kept)
            ]
            tracker.fall_back_on(lowered)

        def run(compiled: backends.Compiled, arguments: Sequence[Any]) -> Any:
            save(arguments)
            return compiled()

        def stop(arguments: Sequence[Any]) -> None:
            save(arguments)
            raise backends.StoppedBeforeBuild

        save(examples)
        if keywords.get("is_backward"):
            # No graph follows it, so only its inputs are needed.
            return backends.boxed(stop), None
        return compile(), run

    with (
        state.configured(loaded),
        contextlib.suppress(backends.StoppedBeforeBuild),
        machine.tolerating_errors(),
        hooks.watching_aten(watch),
        contextlib.nullcontext() if builds else backends.stopping_before_build(),
    ):
        Compilation(loaded).run()
    process.reset_compiler()
    return lowered
