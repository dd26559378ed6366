"""Calls a graph again and again, with its backward pass, in eager or compiled."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_repro._case.regions import Inlined
from torch_repro._failures.phases import EAGER, RUN
from torch_repro._torch.case.load import NODE_NAME, Loaded
from torch_repro._torch.compat import backends, gpu, tensors
from torch_repro._torch.compat.profiling import KernelFollower, Mark, Work
from torch_repro._torch.worker import state
from torch_repro._torch.worker.comparison import NoReference, compiler_at_work
from torch_repro._torch.worker.tracker import tracker


class Step:
    """One side of a comparison, with inputs of its own. Call `prepare` before each `run`, and measure only `run`."""

    phase: str

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._values: dict[str, Any] = {}
        self._versions: list[int] = []

    def prepare(self) -> None:
        tracker.enter(self.phase)
        if not self._values or self._versions != self._current_versions():
            # A copy, as the first write to a mapped file costs more than the program's write did.
            self._values = self._loaded.inputs(transform=lambda name, flat: flat.clone())
            self._versions = self._current_versions()
        for tensor in self._tensors():
            if tensor.is_leaf:
                tensor.grad = None

    def run(self, mark: Mark | None = None) -> None:
        """Makes one call. With `mark`, it also says when each kernel or operation starts, which takes some time."""
        raise NotImplementedError

    def _tensors(self) -> list[torch.Tensor]:
        return [self._values[name] for name in self._loaded.case.given]

    def _current_versions(self) -> list[int]:
        return [tensors.version(tensor) for tensor in self._tensors()]

    def _call(
        self, function: Callable[..., Any], in_backward: contextlib.AbstractContextManager[None]
    ) -> None:
        case = self._loaded.case
        with state.calling(self._loaded):
            outputs = function(*(self._values[name] for name in case.graph.params))
        roots = [output for output in tensors.tensors_in(outputs) if output.requires_grad]
        if case.state.backward and roots:
            with in_backward:
                torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])


class CompiledStep(Step):
    phase = RUN

    def __init__(self, loaded: Loaded, function: Callable[..., Any], follower: KernelFollower) -> None:
        super().__init__(loaded)
        self._function, self._follower = function, follower

    def run(self, mark: Mark | None = None) -> None:
        loaded, self._follower.mark = self._loaded, mark
        gpu.start_cuda_graph_step()
        with compiler_at_work():
            self._call(
                self._function,
                backends.compiled_autograd(state.backend_of(loaded))
                if loaded.case.state.compiled_autograd
                else contextlib.nullcontext(),
            )


class EagerStep(Step):
    phase = EAGER

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded)
        self.prepare()
        self._module = loaded.module(self._values, eager=True)
        # Kernels name the operations inside a checkpoint, and not the checkpoint.
        self._inlined = Loaded(Inlined.of(loaded.case).case, loaded.blobs).module(self._values, eager=True)

    def run(self, mark: Mark | None = None) -> None:
        try:
            self._call(_Marking(self._inlined, mark).run if mark else self._module, contextlib.nullcontext())
        except Exception as error:
            raise NoReference from error
        if mark:
            mark(None)


class _Marking(torch.fx.Interpreter):
    """Marks the start of each node, and later that of its part of the backward pass."""

    def __init__(self, module: torch.fx.GraphModule, mark: Mark) -> None:
        super().__init__(module)
        self._mark = mark
        self._hooked: set[Any] = set()

    def run_node(self, n: torch.fx.Node) -> Any:
        if not (name := n.meta.get(NODE_NAME)):
            return super().run_node(n)
        self._mark(Work(name, (name,)))
        result = super().run_node(n)
        self._mark(None)
        for function in self._new_backward_functions(result):
            function.register_prehook(lambda gradients: self._mark(Work(name, (name,), backward=True)))
        return result

    def _new_backward_functions(self, result: Any) -> Iterator[Any]:
        pending = [tensor.grad_fn for tensor in tensors.tensors_in(result)]
        while pending:
            # What is reached from an input outlives this call, and would keep the hook.
            if (function := pending.pop()) and function not in self._hooked and function.next_functions:
                self._hooked.add(function)
                pending += [earlier for earlier, _ in function.next_functions]
                yield function
