"""Writes a case's inputs as calls of torch's public API."""

import math
from collections.abc import Iterator

from torch_repro._case.case import Case
from torch_repro._case.inputs import (
    Constant,
    Full,
    Literal,
    Randint,
    Randn,
    Size,
    Storage,
    Stored,
    Tensor,
    ViewOf,
    Wrapper,
    dense_strides,
)
from torch_repro._case.printer import dims, expression

_CHANNELS_LAST = (0, 2, 3, 1)


def input_lines(case: Case, names: list[str], *, exact: bool) -> Iterator[str]:
    """Yields the statements that create the inputs in `names`.

    With `exact`, each tensor has its own seed, and so the very values that the repro has.
    """
    for name in names:
        match item := case.inputs[name]:
            case Size(text):
                yield f"{name} = {text}"
            case Constant(value):
                yield f"{name} = {expression(value)}"
            case Storage(pieces):
                files = (f'pathlib.Path(__file__).parent / "storages/{piece}"' for piece in pieces)
                yield "raw = " + (" + ".join(f"({file}).read_bytes()" for file in files) or "bytes(8)")
                yield f"{name} = torch.frombuffer(bytearray(raw), dtype=torch.uint8)"
            case Tensor():
                if exact and isinstance(item.data, Randn | Randint):
                    yield f"torch.manual_seed({item.data.seed})"
                yield f"{name} = {_with_flags(item, _tensor(case, item, exact))}"


def _tensor(case: Case, tensor: Tensor, exact: bool) -> str:
    shape = dims(tensor.shape)
    sizes = ", ".join(map(str, tensor.shape)) or "()"
    dtype = f"torch.{tensor.dtype}"
    stride = dims(tensor.stride or dense_strides(case.shape_of(tensor)))
    strided = f".as_strided({shape}, {stride}, {tensor.offset})"
    inferred = "float32"
    match tensor.data:
        case Stored(storage):
            return f"{storage}{_to_device(tensor)}.view({dtype}){strided}"
        case ViewOf(base):
            return base + strided
        case Wrapper(cls, inner, context):
            parts = f"{expression(inner)}, {expression(context)}, {shape}, {stride}"
            return f"{expression(cls)}.__tensor_unflatten__({parts})"
        case Randn():
            call = f"torch.randn({sizes}"
        case Randint(low, high):
            call, inferred = f"torch.randint({low}, {high}, {shape}", "int64"
        case Full(value):
            call, inferred = f"torch.full({shape}, {expression(value)}", _inferred_dtype(value)
        case Literal(values):
            call, inferred = f"torch.tensor({expression(values)}", _inferred_dtype(values)
    # torch.randn draws other values in another type, and none in float8.
    cast = (
        isinstance(tensor.data, Randn | Randint) and (exact or "float8" in dtype) and "complex" not in dtype
    )
    needs_dtype = tensor.dtype != inferred or (inferred == "float32" and case.state.default_dtype != inferred)
    with_dtype = f"{call}).to({dtype})" if cast else f"{call}, dtype={dtype})"
    text = with_dtype if needs_dtype else f"{call})"
    if isinstance(tensor.data, Literal) and 0 in tensor.shape:
        text += f".reshape({shape})"
    return _with_strides(case, tensor, text + _to_device(tensor))


def _with_strides(case: Case, tensor: Tensor, text: str) -> str:
    if not tensor.stride and not tensor.offset:
        return text
    shape = case.shape_of(tensor)
    stride = tensor.stride or dense_strides(shape)
    if (
        not tensor.offset
        and len(shape) == len(_CHANNELS_LAST)
        and stride == dense_strides(shape, _CHANNELS_LAST)
    ):
        return f"{text}.to(memory_format=torch.channels_last)"
    written = tuple(dim if step else 1 for dim, step in zip(tensor.shape, stride, strict=True))
    if written != tensor.shape:
        text += f"[{', '.join(':' if step else ':1' for step in stride)}]"
    options = f"dtype=torch.{tensor.dtype}" + (
        "" if tensor.device == "cpu" else f', device="{tensor.device}"'
    )
    if tensor.offset:
        storage_size = " + ".join(
            [str(tensor.offset), *(f"{n} * {step}" for n, step in zip(written, stride, strict=True)), "1"]
        )
        destination = (
            f"torch.zeros({storage_size}, {options})"
            f".as_strided({dims(written)}, {dims(stride)}, {tensor.offset})"
        )
    else:
        destination = f"torch.empty_strided({dims(written)}, {dims(stride)}, {options})"
    copied = f"{destination}.copy_({text})"
    return copied if written == tensor.shape else f"{copied}.expand({dims(tensor.shape)})"


def _with_flags(tensor: Tensor, text: str) -> str:
    text += (".conj()" if tensor.conj else "") + ("._neg_view()" if tensor.neg else "")
    if tensor.role == "parameter":
        return f"torch.nn.Parameter({text}{'' if tensor.requires_grad else ', requires_grad=False'})"
    if not tensor.requires_grad or (isinstance(tensor.data, ViewOf) and not tensor.leaf):
        return text
    return f"{text}.requires_grad_()" if tensor.leaf else f"{text}.requires_grad_().clone()"


def _to_device(tensor: Tensor) -> str:
    return "" if tensor.device == "cpu" else f'.to("{tensor.device.removesuffix(":0")}")'


def _inferred_dtype(value: object) -> str:
    while isinstance(value, list):
        value = value[0] if value else math.nan
    return {bool: "bool", int: "int64", complex: "complex64"}.get(type(value), "float32")
