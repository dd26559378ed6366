"""Maps what the compiler was working on, such as a kernel or a buffer, back to the graph's nodes."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._inductor import ir, scheduler
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.graph import GraphLowering
from torch._inductor.pattern_matcher import Match

from torch_repro._torch.compat import errors
from torch_repro._torch.compat.patch import patched

_TAG = re.compile(r'File "<repro>", line \d+, in (\w+)')
# A frame that holds more nodes than this is looping over the graph, and says nothing.
_MOST_SUSPECTS = 64


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    nodes: tuple[str, ...]


def tag(node: torch.fx.Node, name: str) -> None:
    """Writes `name` into the node's stack trace, which the compiler passes on to the nodes derived from it."""
    node.meta["stack_trace"] = f'  File "<repro>", line 1, in {name}\n    {name}\n'


def origins(item: Any) -> list[str]:
    """Returns the tags of the nodes that an FX node, a pattern match, a buffer or a scheduler node came from."""
    if isinstance(item, torch.fx.Node):
        return _TAG.findall(item.meta.get("stack_trace") or "")
    if isinstance(item, Match):
        parts = item.nodes
    elif isinstance(item, scheduler.BaseSchedulerNode):
        parts = [member.node for member in item.get_nodes()]
    elif isinstance(item, ir.IRNode):
        parts = getattr(item, "origins", ())
    elif isinstance(item, list | tuple):
        parts = [part for part in item if isinstance(part, scheduler.BaseSchedulerNode)]
    else:
        parts = []
    return sorted({name for part in parts for name in origins(part)})


@contextlib.contextmanager
def watching_kernels(seen: Callable[[Kernel], None]) -> Iterator[None]:
    def watch(original: Any) -> Any:
        def define_kernel(self: Any, source: str, nodes: Any, *args: Any, **kwargs: Any) -> Any:
            name = original(self, source, nodes, *args, **kwargs)
            seen(Kernel(name, source, tuple(origins(list(nodes)))))
            return name

        return define_kernel

    with (
        patched(CppScheduling, "define_kernel", watch(CppScheduling.define_kernel)),
        patched(TritonScheduling, "define_kernel", watch(TritonScheduling.define_kernel)),
    ):
        yield


def watching_calls(
    kernels: list[Kernel], running: Callable[[tuple[str, ...]], None]
) -> contextlib.AbstractContextManager[None]:
    """Calls `running` with the nodes of each C++ kernel as it starts, and with no nodes when it returns.

    A stack dump cannot tell which kernel crashed: when two threads of a kernel abort, the process ends before the
    stack is printed.
    """
    load = GraphLowering._compile_to_module_lines

    def announce(kernel: Any, nodes: tuple[str, ...], *args: Any) -> Any:
        running(nodes)
        result = kernel(*args)
        running(())
        return result

    def load_watched(*args: Any, **kwargs: Any) -> Any:
        module = load(*args, **kwargs)
        for name, nodes in {kernel.name: kernel.nodes for kernel in kernels}.items():
            if inspect.isbuiltin(function := getattr(module, name, None)):
                setattr(module, name, functools.partial(announce, function, nodes))
        return module

    return patched(GraphLowering, "_compile_to_module_lines", load_watched)


def suspects(error: BaseException, kernels: list[Kernel]) -> list[str]:
    """Returns the nodes that were being compiled, or whose kernel was being built, when `error` was raised."""
    cause = errors.chain(error)[-1]
    if errors.compiler_output(cause) is not None:
        sources = [Path(part) for part in getattr(cause, "cmd", ()) if part.endswith(".cpp")]
        built = _body(sources[0].read_text()) if sources and sources[0].exists() else ""
        return sorted({name for kernel in kernels if _body(kernel.source) in built for name in kernel.nodes})
    # Inductor compiles each Triton kernel in a function that has its name.
    compiling = {
        name for frame in errors.frames(cause) if isinstance(name := frame.f_locals.get("kernel_name"), str)
    }
    if nodes := sorted({name for kernel in kernels if kernel.name in compiling for name in kernel.nodes}):
        return nodes
    for frame in (frame for link in reversed(errors.chain(error)) for frame in reversed(errors.frames(link))):
        names = sorted({name for value in list(frame.f_locals.values()) for name in origins(value)})
        if 0 < len(names) <= _MOST_SUSPECTS:
            return names
    return []


def _body(source: str) -> str:
    """Returns a C++ kernel's body without spaces or comments, so that renaming and indenting do not change it."""
    return re.sub(r"\s+|//.*|#pragma CMT.*", "", source[source.find("{", source.find('extern "C"')) :])
