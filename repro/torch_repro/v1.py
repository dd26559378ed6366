"""All that a generated repro.py uses of this package. Stored repros depend on it, so it only ever grows."""

import sys
from typing import Any

__all__ = ["instance", "main", "process_group", "triton_constants", "triton_kernel"]


def main(file: str) -> None:
    """Runs `python repro.py [run|minify|analyze ...]` on the directory of `file`."""
    from torch_repro._cli.script import run_script

    status = run_script(file, sys.argv[1:])
    # Under `python -i`, SystemExit would be shown as an error.
    if not sys.flags.inspect:
        sys.exit(status)


def instance(cls: type[Any], attributes: dict[str, Any]) -> Any:
    """An object with these attributes, made without calling its constructor."""
    made = object.__new__(cls)
    vars(made).update(attributes)
    return made


def process_group(name: str) -> Any:
    """The stand-in for one of the manifest's `process_groups`."""
    from torch_repro._torch.compat import groups

    return groups.find_group(name)


def triton_kernel(kernel: Any) -> int:
    """The number by which a graph calls a user's Triton kernel."""
    from torch_repro._torch.compat import ops

    return ops.register_triton_kernel(kernel)


def triton_constants(constants: dict[str, Any]) -> int:
    """The number by which a graph passes constants to a user's Triton kernel."""
    from torch_repro._torch.compat import ops

    return ops.register_triton_constants(constants)
