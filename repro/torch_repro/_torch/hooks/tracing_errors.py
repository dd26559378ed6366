"""Reports an error of Dynamo or torch.export, with the operation that it failed on, to be tried in eager."""

import contextlib
import traceback
from typing import Any

import torch

from torch_repro._capture import events
from torch_repro._case.case import Case
from torch_repro._case.graph import Function, Node, Var, map_leaves
from torch_repro._case.inputs import Full, Input, Randn
from torch_repro._failures import messages
from torch_repro._store.manifest import State
from torch_repro._torch.case.from_fx import source_line
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import layout_of
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import errors, failed_calls, symbols, tensors
from torch_repro._torch.errors.signature import is_users
from torch_repro._torch.hooks.graphs import snapshot_of


def tracing_failure(tracer: str, error: BaseException) -> events.TracingFailed:
    stack = [
        *traceback.extract_stack(),
        *traceback.extract_tb(error.__traceback__),
        *errors.traced_stack(error),
    ]
    frames = [frame for frame in stack if is_users(frame.filename)]
    source = source_line(frames[-1].filename, frames[-1].lineno) if frames else ""
    where = f" at {source}" if source else ""
    reason = f"{tracer} failed in tracing{where}, so there is no graph to save: {messages.error_line(error)}"
    if failed_calls.raised_by_program(error):
        reason += ". The traced code itself raised an exception, so first check whether eager raises it too"
    snapshot = None
    with contextlib.suppress(Exception), tensors.unobserved():
        if call := failed_calls.failed_call(error):
            references = ObjectNames()
            snapshot = snapshot_of(_case_of(call, source, references), references, ())
    return events.TracingFailed(reason, snapshot)


def _case_of(call: failed_calls.FailedCall, source: str, references: ObjectNames) -> Case:
    """Builds a case of the failed operation alone. The tracer's tensors have no values, so those are made up."""
    inputs: dict[str, Input] = {}

    def argument(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            return _concrete_size(value)
        if not isinstance(value, torch.Tensor):
            return references.argument(value)
        if tensors.is_wrapper(value) or value.layout != torch.strided:
            raise UnsavableError("only a plain tensor can be made up")
        for size in value.shape:
            _concrete_size(size)
        inputs[name := f"x{len(inputs)}"] = layout_of(
            value, Randn(0) if value.is_floating_point() else Full(0)
        )
        return Var(name)

    target = f".{call.target}" if isinstance(call.target, str) else references.path(call.target)
    args, kwargs = map_leaves((call.args, call.kwargs), argument)
    node = Node("result", target, args, kwargs, source)
    state = State(
        backend="eager",
        grad_mode="enabled" if call.grad_enabled else "no_grad",
        autocast={device: str(dtype).removeprefix("torch.") for device, dtype in call.autocast.items()},
        default_dtype=str(torch.get_default_dtype()).removeprefix("torch."),
        process_groups=references.process_groups,
    )
    graph = Function("graph", tuple(inputs), (node,), ())
    return Case(graph, inputs, imports=references.code.imports, prelude=references.code.prelude, state=state)


def _concrete_size(size: Any) -> int:
    if (value := symbols.hint_of(size) if isinstance(size, torch.SymInt) else size) is None:
        raise UnsavableError("a size depends on the data")
    return value
