"""The API that a generated repro.py imports. Stored repros depend on it, so names are added and never removed."""

import sys
from typing import Any

__all__ = [
    "instance",
    "main",
    "process_group",
    "saved_tensor",
    "stand_in",
    "triton_constants",
    "triton_kernel",
]


def main(file: str) -> None:
    """Runs `python repro.py [run|minify|analyze ...]` on the directory of `file`."""
    from torch_repro._cli.script import run_script

    status = run_script(file, sys.argv[1:])
    # Under `python -i`, SystemExit would be shown as an error.
    if not sys.flags.inspect:
        sys.exit(status)


def instance(cls: type[Any], attributes: dict[str, Any]) -> Any:
    """Creates an instance of `cls` with these attributes, without calling its constructor."""
    made = object.__new__(cls)
    vars(made).update(attributes)
    return made


def process_group(name: str) -> Any:
    """Returns the stand-in for the process group of this name in the manifest's `process_groups`."""
    from torch_repro._torch.compat import groups

    return groups.find_group(name)


def triton_kernel(kernel: Any, autotune: dict[str, Any] | None = None) -> int:
    """Registers a user's Triton kernel, and returns the index by which a graph calls it.

    `autotune` replaces the kernel's own autotuning. It has the arguments of `triton.autotune`, with dicts for configs.
    """
    from torch_repro._torch.compat import ops

    return ops.register_triton_kernel(kernel if autotune is None else ops.with_autotuning(kernel, autotune))


def triton_constants(constants: dict[str, Any]) -> int:
    """Registers the constant arguments of a user's Triton kernel, and returns the index that a graph passes."""
    from torch_repro._torch.compat import ops

    return ops.register_triton_constants(constants)


def saved_tensor(
    digests: str | list[str],
    shape: tuple[int, ...],
    *,
    dtype: Any = None,
    stride: tuple[int, ...] | None = None,
    offset: int = 0,
    device: str = "cpu",
) -> Any:
    """Returns a new tensor over the bytes of these blobs, in a repro of the stage `source`."""
    from torch_repro._torch.source import saved_tensors

    return saved_tensors.load(digests, shape, dtype, stride, offset, device)


def stand_in(description: str) -> Any:
    """Returns an object in the place of one that could not be saved. A replay that uses it has no verdict."""
    from torch_repro._torch.source.stand_ins import StandIn

    return StandIn(description)
