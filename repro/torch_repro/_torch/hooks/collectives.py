"""Records what a call's collectives returned, so that one rank's graph replays alone with its real data."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._case.graph import Node, Var, map_leaves, substitution
from torch_repro._case.inputs import Input, Tensor, evaluate
from torch_repro._logs import log
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.recording import Recording, made_symbolic
from torch_repro._torch.case.save import save_values
from torch_repro._torch.compat import groups, tensors


class CollectiveRecorder:
    """Saves the results of one call's collectives. Each is saved as it arrives, since its buffer is reused later."""

    def __init__(self, recording: Recording, case: Case, blobs: Blobs) -> None:
        self._recording, self._case, self._blobs = recording, case, blobs
        self._namer, self._thread = Namer.beside(case), threading.current_thread()
        self._declared: dict[str, Input] = {}
        self._names: list[str] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with groups.watching_waits(self._save):
            yield

    def _save(self, result: torch.Tensor) -> None:
        if threading.current_thread() is not self._thread:
            return
        self._names.append(name := self._namer("received"))
        try:
            with tensors.unobserved():
                self._declared |= save_values({name: result}, self._blobs, self._namer, ObjectNames())
        except Exception:
            log.debug("The result of a collective could not be saved.", exc_info=True)

    def case(self) -> Case | None:
        """Returns the case with each result as an input, or None if the results do not match the graph's collectives.

        The collectives stay, as extra outputs, so that what this rank sends is checked too.
        """
        case, expected = self._case, self._recording.collective_results
        waits = [node for node in case.graph.nodes if groups.is_wait(node.target)]
        if not len(waits) == len(expected) == len(self._names):
            return None
        sizes = {name: symbol.value for name, symbol in case.symbols.items()}
        declared = dict(self._declared)
        for name, (dims, requires_grad) in zip(self._names, expected, strict=True):
            tensor = declared.get(name)
            if not isinstance(tensor, Tensor) or dims is None:
                return None
            if tensor.shape != tuple(evaluate(dim, sizes) for dim in dims[: (len(dims) - 1) // 2]):
                return None
            tensor = replace(tensor, requires_grad=requires_grad, leaf=not requires_grad, role="")
            declared[name] = made_symbolic(tensor, dims, sizes)
        return _with_results_as_inputs(case.with_inputs(declared), waits, self._names)


def _with_results_as_inputs(case: Case, waits: list[Node], names: list[str]) -> Case:
    to_input = substitution({wait.name: Var(name) for wait, name in zip(waits, names, strict=True)})
    graph = replace(
        case.graph,
        params=(*case.graph.params, *names),
        nodes=tuple(node.map(to_input) for node in case.graph.nodes),
        result=(*map_leaves(case.graph.result, to_input), *(Var(wait.name) for wait in waits)),
    )
    return replace(case, graph=graph)
