"""Writes a tensor's variable, and its changes between calls."""

import re

import torch

from torch_repro._torch.compat import size_marks, tensors
from torch_repro._torch.source.saved_tensors import LARGE_BYTES
from torch_repro._torch.source.state.instances import write_attributes
from torch_repro._torch.source.state.writer import Variable, Writer

_DIGEST = re.compile(r"[0-9a-f]{64}")


def write_tensor(writer: Writer, variable: Variable, tensor: torch.Tensor) -> None:
    layout = f"{tensor.dtype}{tensor.shape if not tensor.is_nested else ''}"
    # Dynamo does not look at a weight's values, so the large ones are written once and not after every step.
    is_kept = variable.content.startswith(layout) and tensor.numel() * tensor.element_size() > LARGE_BYTES
    if not is_kept:
        data = _tensor_data(writer, variable, tensor)
        if not variable.is_made:
            writer.make(variable, _as_kind_of(writer, tensor, data), layout + data)
        elif variable.content != layout + data:
            # Where only the bytes differ, they are copied in place, so that the tensor's views follow.
            in_place = _DIGEST.sub("", variable.content) == _DIGEST.sub("", layout + data)
            copying = f"{variable.name}.untyped_storage().copy_({data}.untyped_storage())"
            writer.lines.append(copying if in_place else f"{variable.name}.data = {data}")
            variable.content = layout + data
    if isinstance(tensor, torch.nn.Parameter):
        writer.parameters.append((variable, tensor))
    if not tensors.is_wrapper(tensor):
        own = {name: value for name, value in vars(tensor).items() if not size_marks.is_part_of_a_mark(name)}
        write_attributes(writer, variable, tensor, own)
    _write_size_marks(writer, variable, tensor)


def _write_size_marks(writer: Writer, variable: Variable, tensor: torch.Tensor) -> None:
    for function, dimension, keywords in size_marks.marks_of(tensor):
        options = "".join(f", {name}={writer.code_for(value, name)}" for name, value in keywords.items())
        # torch cannot take a mark away, so each one is written once.
        if (call := f"{function}({variable.name}, {dimension}{options})") not in variable.slots:
            variable.slots[call] = ""
            writer.lines.append(call)


def _tensor_data(writer: Writer, variable: Variable, tensor: torch.Tensor) -> str:
    if not tensors.is_wrapper(tensor):
        return writer.tensors.code_for(tensor, variable.name)
    inner, context = tensors.unwrap(tensor)
    parts = [writer.code_for(item, "part") for item in (type(tensor), inner, context)]
    return (
        f"{parts[0]}.__tensor_unflatten__({parts[1]}, {parts[2]}, {tensor.shape}, {tensor.stride()}).detach()"
    )


def _as_kind_of(writer: Writer, tensor: torch.Tensor, data: str) -> str:
    if type(tensor) is torch.nn.Parameter:
        return f"torch.nn.Parameter({data}{'' if tensor.requires_grad else ', requires_grad=False'})"
    if type(tensor) is not torch.Tensor and not tensors.is_wrapper(tensor):
        data = f"{data}.as_subclass({writer.code_for(type(tensor), 'cls')})"
    return data + ".requires_grad_()" * tensor.requires_grad + ".clone()" * (not tensor.is_leaf)
