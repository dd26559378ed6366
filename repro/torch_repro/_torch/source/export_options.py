"""Writes the options of a call of `torch.export.export` as a case's state holds them."""

from typing import Any

import torch


def export_options(given: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"strict": True} if given.get("strict") else {}
    if shapes := given.get("dynamic_shapes"):
        options["dynamic_shapes"] = {"python": _code_for(shapes)}
    return options


def _code_for(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_code_for(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_code_for, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(f'{_code_for(item)}, ' for item in value)})"
    if isinstance(value, torch.export.Dim):
        if root := getattr(value, "root", None):
            # A derived size is named by its formula, such as `2*batch + 1`.
            return value.__name__.replace(root.__name__, _code_for(root))
        bounds = [
            f", {name}={bound}" for name in ("min", "max") if type(bound := getattr(value, name)) is int
        ]
        return f"torch.export.Dim({value.__name__!r}{''.join(bounds)})"
    if hint := getattr(getattr(value, "type", None), "name", None):
        return f"torch.export.Dim.{hint}"
    return repr(value) if isinstance(value, int) else "None"
