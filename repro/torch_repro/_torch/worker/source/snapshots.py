"""Copies what a call returned or may have changed, and finds the differences between two such copies."""

import collections
import contextlib
import decimal
import enum
import fractions
import math
import operator
import random
import sys
import types
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from torch_repro._torch.compat import compiled_calls, tensors
from torch_repro._torch.source.function_text import CASE_FILE, CASE_MODULE
from torch_repro._torch.source.stand_ins import StandIn

# A larger tensor is compared at this many evenly spaced elements, so that a model's weights are not held twice.
_MOST_ELEMENTS = 1 << 14
_MOST_DEPTH = 60
# The same kernels run on both sides, but Dynamo rewrites a few calls. These are relative to a tensor's largest value.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 1e-1
_SHOWN_CHARACTERS = 60


@dataclass(eq=False)
class Snapshot:
    """One object. `parts` has its items and attributes, each by the code that gets it, such as `[0]` or `.count`.

    `value` is compared with the other run's once the parts are equal: for a container it is the length or the keys.
    """

    value: Any = None
    parts: dict[str, "Snapshot"] = field(default_factory=dict)


class _TensorCopy(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    elements: torch.Tensor


class _Described(str):
    """A value that is shown without quotes."""

    __slots__ = ()


class Difference(NamedTuple):
    """`path` is code for the part that differs. `eager` and `compiled` describe the two values."""

    path: str
    eager: str
    compiled: str


def snapshot(value: Any, seen: dict[int, tuple[Any, Snapshot]], depth: int = 0) -> Snapshot:
    if isinstance(
        value, bool | int | float | complex | str | bytes | types.NoneType | torch.dtype | torch.device
    ):
        return Snapshot(value)
    if id(value) in seen:
        return seen[id(value)][1]
    copy = Snapshot(_Described("an object"))
    seen[id(value)] = (value, copy)
    if depth < _MOST_DEPTH:
        parts = {}
        # An object may be only half made, by the program or by a reduction. It is then alike in both runs.
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            parts = _read(value := compiled_calls.uncompiled(value), copy)
            if type(value).__module__ == CASE_MODULE and isinstance(value, dict | list | set):
                parts |= _attributes(value)
        copy.parts = {code: snapshot(part, seen, depth + 1) for code, part in parts.items()}
    return copy


def _read(value: Any, copy: Snapshot) -> dict[str, Any]:
    """Fills in the copy's own value, and returns the object's parts."""
    if type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        if not value.shape:
            copy.value = value.item()
            return {}
        value = torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor):
        copy.value = _copy_of(value)
        has_gradient = value.is_leaf and value.requires_grad
        own = {f".{name}": item for name, item in vars(value).items() if not name.startswith("_")}
        return {
            ".requires_grad": value.requires_grad,
            **own,
            **({".grad": value.grad} if has_gradient else {}),
        }
    if isinstance(
        value, enum.Enum | range | slice | bytearray | BaseException | decimal.Decimal | fractions.Fraction
    ):
        copy.value = _Described(value)
    elif isinstance(value, set | frozenset):
        plain = sorted(repr(item) for item in value if isinstance(item, int | float | str | types.NoneType))
        copy.value = _Described(f"a set of {len(value)} with {', '.join(plain)}")
    elif isinstance(value, random.Random | torch.Generator):
        is_python = isinstance(value, random.Random)
        state = value.getstate()[1] if is_python else tuple(value.get_state().tolist())  # type: ignore[union-attr]
        return {
            ".getstate()" if is_python else ".get_state()": _Described(f"the state {hash(state) % 10**6}")
        }
    elif isinstance(value, dict | collections.UserDict | collections.ChainMap):
        keys = [repr(key) if _is_plain(key) else f"key {index}" for index, key in enumerate(value)]
        copy.value = _Described(f"the keys {', '.join(keys)}" if keys else "no keys")
        items = dict(zip(keys, value.values(), strict=True))
        ignored = {repr(key) for key in compiled_calls.keys_that_dynamo_sets(value)}
        return {f"[{key}]": item for key, item in items.items() if key not in ignored}
    elif isinstance(value, list | tuple | collections.deque | collections.UserList):
        copy.value = _Described(f"{len(value)} item{'s' * (len(value) != 1)}")
        names = [f".{name}" for name in getattr(type(value), "_fields", ())]
        return dict(zip(names or (f"[{index}]" for index in range(len(value))), value, strict=False))
    elif isinstance(value, types.FunctionType):
        cells = value.__closure__ if value.__code__.co_filename == CASE_FILE else None
        with contextlib.suppress(ValueError):
            return {
                f".__closure__[{n}].cell_contents": cell.cell_contents for n, cell in enumerate(cells or ())
            }
    elif isinstance(value, Iterator) and type(value).__module__ == "builtins":
        return {".__length_hint__()": operator.length_hint(value)}
    elif _has_state(value):
        copy.value = _Described(f"a {type(value).__name__}")
        return _attributes(value)
    return {}


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if isinstance(key, tuple) else isinstance(key, int | float | str | None)


def _has_state(value: Any) -> bool:
    """Python's own objects, such as loggers and locks, are left out. Dynamo does not replay what is done to them."""
    package = str(type(value).__module__).partition(".")[0]
    is_pythons = package in sys.stdlib_module_names and not isinstance(value, types.SimpleNamespace)
    return not (is_pythons or isinstance(value, type | StandIn))


def _attributes(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    if type(value).__module__ != CASE_MODULE and not isinstance(value, Collection):
        # A library keeps caches and flags there, which it may set otherwise when it is compiled.
        found = {name: item for name, item in found.items() if not str(name).startswith("_")}
    if isinstance(value, torch.nn.Module):
        own = {
            name: item
            for name, item in found.items()
            if name not in compiled_calls.attributes_of_new_module()
        }
        members = compiled_calls.members_of(value)
        found = {"training": value.training, **own, **members}
    elif type(value).__module__ == CASE_MODULE:
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        found |= {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {
        f".{name}" if str(name).isidentifier() else f"[{name}]": item
        for name, item in found.items()
        if not compiled_calls.is_dynamos_attribute(name)
    }


def _copy_of(tensor: torch.Tensor) -> _TensorCopy | _Described:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_quantized:
        return _Described("a tensor")
    with torch.no_grad(), torch.inference_mode(False):
        data = tensor.detach()
        if tensors.is_wrapper(data):
            data = tensors.tensors_in(tensors.unwrap(data)[0])[0]
        with tensors.unobserved():
            flat = data.reshape(-1)
            elements = flat[:: -(-len(flat) // _MOST_ELEMENTS) | 1].to("cpu", copy=True)
    return _TensorCopy(tuple(tensor.shape), tensor.dtype, elements)


def differences(eager: Snapshot, compiled: Snapshot, path: str, *, half: bool) -> Iterator[Difference]:
    """Yields each part that differs, the innermost first. `half` says that the calls compute in 16 bits."""
    compared: set[tuple[int, int]] = set()

    def compare(ours: Snapshot, theirs: Snapshot | None, path: str) -> Iterator[Difference]:
        if theirs is None:
            yield Difference(path, _shown(ours.value), "nothing")
        elif (id(ours), id(theirs)) not in compared:
            compared.add((id(ours), id(theirs)))
            found = _difference(ours.value, theirs.value, half)
            for code, part in ours.parts.items():
                if code in theirs.parts or not found:
                    yield from compare(part, theirs.parts.get(code), path + code)
            if found:
                yield Difference(path, *found)

    return compare(eager, compiled, path)


def _difference(ours: Any, theirs: Any, half: bool) -> tuple[str, str] | None:
    tolerance = _HALF_TOLERANCE if half else _TOLERANCE
    if isinstance(ours, _TensorCopy) and isinstance(theirs, _TensorCopy) and ours[:2] == theirs[:2]:
        position = _worst_element(ours.elements, theirs.elements, tolerance)
        if position is None:
            return None
        first, second = (f"{item.elements[position].item():.6g}" for item in (ours, theirs))
        return f"an element {first}", second
    if isinstance(ours, _TensorCopy) or isinstance(theirs, _TensorCopy):
        is_same = False
    elif isinstance(ours, float) and isinstance(theirs, float):
        is_same = math.isclose(ours, theirs, rel_tol=tolerance) or (math.isnan(ours) and math.isnan(theirs))
    else:
        is_same = ours == theirs
    return None if is_same else (_shown(ours), _shown(theirs))


def _worst_element(ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> int | None:
    if ours.shape != theirs.shape or not ours.numel():
        return None
    if ours.is_floating_point() or ours.is_complex():
        tolerance = max(tolerance, _HALF_TOLERANCE if ours.element_size() <= 2 else 0)
        ours, theirs = (
            item.to(torch.complex128 if item.is_complex() else torch.float64) for item in (ours, theirs)
        )
        scale = ours.abs().nan_to_num(0, 0, 0).max().item()
        wrong = ~torch.isclose(ours, theirs, rtol=0, atol=tolerance * scale + 1e-7, equal_nan=True)
    else:
        wrong = ours != theirs
    return int(wrong.nonzero()[0]) if wrong.any() else None


def _shown(value: Any) -> str:
    if isinstance(value, _TensorCopy):
        return f"a tensor {str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    text = str(value) if isinstance(value, _Described) else repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
