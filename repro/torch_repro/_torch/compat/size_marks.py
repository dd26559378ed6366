"""Reads which of a tensor's sizes the program has marked as dynamic, unbacked or static."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

_DECORATORS = "torch._dynamo.decorators"
# Each attribute that holds marked dimensions, with the function and the arguments that set it. AOTAutograd sets the
# `propagated` one on its outputs, where it has the effect of `maybe_mark_dynamic`.
_MARKED_BY: dict[str, tuple[str, dict[str, Any]]] = {
    "_dynamo_dynamic_indices": ("torch._dynamo.mark_dynamic", {}),
    "_dynamo_weak_dynamic_indices": ("torch._dynamo.maybe_mark_dynamic", {}),
    "_dynamo_propagated_dynamic_indices": ("torch._dynamo.maybe_mark_dynamic", {}),
    "_dynamo_static_indices": ("torch._dynamo.mark_static", {}),
    "_dynamo_unbacked_indices": (f"{_DECORATORS}.mark_unbacked", {}),
    "_dynamo_strict_unbacked_indices": (f"{_DECORATORS}.mark_unbacked", {"strict": True}),
}


class SizeMark(NamedTuple):
    """The call `function(tensor, dimension, **keywords)`."""

    function: str
    dimension: int
    keywords: dict[str, Any]


def is_part_of_a_mark(attribute: str) -> bool:
    """Whether torch keeps its marks in this attribute of a tensor. Its guards need these to agree with each other."""
    return attribute.startswith("_dynamo_") or attribute in ("_has_dynamo_dim_marking", "_specialize_on")


def marks_of(tensor: torch.Tensor) -> Iterator[SizeMark]:
    """Yields the calls that mark another tensor in the same way, whichever attributes its torch uses for that."""
    attributes = vars(tensor)
    for name, (function, fixed) in _MARKED_BY.items():
        for dimension in sorted(attributes.get(name, ())):
            has_options = name in ("_dynamo_dynamic_indices", "_dynamo_unbacked_indices")
            yield SizeMark(function, dimension, _options(attributes, dimension) if has_options else fixed)


def _options(attributes: dict[str, Any], dimension: int) -> dict[str, Any]:
    ranges = {item.dim: (item.min, item.max) for item in attributes.get("_dynamo_dynamic_range", ())}
    least, most = {**ranges, **attributes.get("_dynamo_unbacked_bounds", {})}.get(dimension, (None, None))
    options = {
        "min": least,
        "max": most,
        "hint_override": attributes.get("_dynamo_hint_overrides", {}).get(dimension),
        "shape_id": attributes.get("_dynamo_shape_ids", {}).get(dimension),
        "specialize_on": attributes.get("_specialize_on", {}).get(dimension) or None,
    }
    return {name: value for name, value in options.items() if value is not None}
