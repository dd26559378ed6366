"""Watches the calls that Inductor makes to Triton's compiler."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch_repro._report.tasks import TritonCompilation
from torch_repro._torch.compat.patch import patched


@contextlib.contextmanager
def watching(unfinished: Callable[[TritonCompilation | None], None]) -> Iterator[None]:
    """Calls `unfinished` with each compilation as it starts, and with None if it returns."""
    import triton

    original = triton.compile

    def watched(source: Any, *, target: Any, options: dict[str, Any]) -> Any:
        kernel = source.fn
        constants = {
            kernel.arg_names[path[0]] if len(path) == 1 else path: value
            for path, value in source.constants.items()
        }
        unfinished(
            TritonCompilation(
                name=kernel.__name__,
                module=Path(kernel.fn.__code__.co_filename).read_text(encoding="utf-8"),
                signature=repr(source.signature),
                constants=repr(constants),
                attributes=repr(source.attrs),
                options=repr(options),
                target=repr((target.backend, target.arch, target.warp_size)),
            )
        )
        compiled = original(source, target=target, options=options)
        unfinished(None)
        return compiled

    with patched(triton, "compile", watched):
        yield
