"""Calls a graph once, and collects the call's effects: its outputs, its inputs afterwards, and their gradients."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch

from torch_repro._case.graph import Var
from torch_repro._torch.case.load import NODE_NAME, Loaded, Transform
from torch_repro._torch.compat import backends, gpu, tensors
from torch_repro._torch.worker import allocator, paging, state


class Effect(NamedTuple):
    what: Literal["output", "input", "gradient"]
    name: str
    position: int = 0

    def __str__(self) -> str:
        noun = {"output": f"Output {self.position}", "input": "The input", "gradient": "The gradient of"}
        return f"{noun[self.what]} `{self.name}`" if self.name else noun[self.what]


Effects = Mapping[Effect, Any]


class EagerError(Exception):
    """The graph fails without the compiler. `node` is the name of the operation that raised."""

    def __init__(self, node: str) -> None:
        super().__init__(node)
        self.node = node


class Eager(torch.fx.Interpreter):
    """An interpreter that runs a graph node by node, and frees each value after its last use."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, n: torch.fx.Node) -> Any:
        paging.release()
        try:
            value = super().run_node(n)
            # A kernel's fault, such as a failed check of an index, would otherwise be blamed on a later operation.
            gpu.synchronize()
            return value
        except Exception as error:
            raise EagerError(n.meta.get(NODE_NAME, "")) from error


def run_eager(loaded: Loaded, transform: Transform | None = None) -> Effects:
    is_large = loaded.case.tensor_bytes >= paging.LARGE_CASE_BYTES and not loaded.resizes
    if is_large:
        allocator.return_large_blocks_when_freed()
    values = loaded.inputs(
        transform=paging.Pager().transforming(transform) if transform and is_large else transform
    )
    with paging.paging_autograd(loaded.case, values) if is_large else contextlib.nullcontext():
        return run(loaded, Eager(loaded.module(values, eager=True)).run, values)


def run(
    loaded: Loaded, function: Callable[..., Any], values: dict[str, Any], *, compiled: bool = False
) -> Effects:
    case = loaded.case
    given = {name: values[name] for name in case.given}
    histories = {name: tensor.grad_fn for name, tensor in given.items()}
    gradients: dict[str, Any] = {}
    for name, tensor in given.items():
        if case.state.backward and tensor.grad_fn:
            tensor.register_hook(functools.partial(gradients.__setitem__, name))
    state.seed(loaded)
    with state.calling(loaded):
        outputs = function(*(values[name] for name in case.graph.params))
    effects = name_outputs(case.graph.result, outputs)
    if case.state.backward:
        changed = [tensor for name, tensor in given.items() if tensor.grad_fn is not histories[name]]
        with (
            backends.compiled_autograd(state.backend_of(loaded))
            if compiled and case.state.compiled_autograd
            else contextlib.nullcontext()
        ):
            _backward([*tensors.tensors_in(list(effects.values())), *changed])
    gpu.synchronize()
    effects |= {Effect("input", name): tensor for name, tensor in given.items()}
    for name, tensor in given.items():
        if case.state.backward and tensor.requires_grad:
            gradient = tensor.grad if tensor.is_leaf else gradients.get(name)
            # The compiler gives zeros where eager gives no gradient.
            effects[Effect("gradient", name)] = torch.zeros_like(tensor) if gradient is None else gradient
    return {key: item.detach() if isinstance(item, torch.Tensor) else item for key, item in effects.items()}


def name_outputs(result: tuple[Any, ...], outputs: Any) -> dict[Effect, Any]:
    flat = tensors.flatten(outputs)
    names = [item.name if isinstance(item, Var) else "" for item in result]
    names = names if len(names) == len(flat) else [""] * len(flat)
    return {Effect("output", names[position], position): value for position, value in enumerate(flat)}


def _backward(outputs: list[torch.Tensor]) -> None:
    """Runs the backward pass with pseudo-random output gradients, since uniform ones would hide indexing bugs."""
    roots = [output for output in outputs if output.requires_grad]
    if roots:
        torch.autograd.backward(roots, [_gradient(root) for root in roots])


def _gradient(output: torch.Tensor) -> torch.Tensor:
    # Exact in every floating type, so that all runs get the same one. Seeded by the output's size and not its
    # position, so that it stays the same when other outputs are dropped.
    generator = torch.Generator().manual_seed(output.numel())
    steps = torch.randint(1, 16, output.shape, generator=generator)
    signs = torch.randint(0, 2, output.shape, generator=generator) * 2 - 1
    gradient = (steps * signs / 8).to(output.device, output.dtype)
    return torch.zeros_like(output) + gradient if tensors.is_wrapper(output) else gradient
