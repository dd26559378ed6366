"""Tells which nodes the compiler, or the code that it generated, is spending time or memory on."""

import contextlib
import functools
import linecache
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch._C._autograd import DeviceType
from torch._inductor import scheduler, utils
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.graph import GraphLowering

from torch_repro._torch.compat import evidence, hooks

_SOURCE_NODES = re.compile(r" *# [\w ]*Source Nodes: \[(.*?)\]")
_CALLEE = re.compile(r" *(?:\w+ = )?([\w.]+?)(?:\.run)?\(")
_WRAPPER_FUNCTIONS = ("call", "partition_")


class Work(NamedTuple):
    """A kernel of a compiled graph, or one node in eager, with the nodes of the case that it computes."""

    name: str
    nodes: tuple[str, ...]
    backward: bool = False


# It is called as each piece of work starts, and with None when what follows is no such work.
Mark = Callable[[Work | None], None]


class KernelFollower:
    """Follows the calls of the graphs that are compiled in `installed`, while `mark` is set.

    Inductor's wrapper is Python, with one line for each kernel, its own or a library's. So following its lines sees
    them all, on any device.
    """

    def __init__(self) -> None:
        self.mark: Mark | None = None
        self.operations = 0
        self.kernel_sources: set[str] = set()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        kernels: list[evidence.Kernel] = []

        def aten_graph(module: Any, examples: Any, keywords: Any, compile: Callable[[], Any]) -> Any:
            self.operations += sum(map(_computes, module.graph.nodes))
            kernels.clear()
            compiled = compile()
            self.kernel_sources.update(kernel.source for kernel in kernels)
            nodes = {kernel.name: kernel.nodes for kernel in kernels}
            work_in = functools.cache(
                functools.partial(_work_by_line, nodes, bool(keywords.get("is_backward")))
            )
            return compiled, functools.partial(self._run, work_in)

        with evidence.watching_kernels(kernels.append), hooks.watching_aten(aten_graph):
            yield

    def _run(self, work_in: Callable[[str], dict[int, Work]], run: Callable[[], Any], arguments: Any) -> Any:
        if not (mark := self.mark):
            return run()

        def on_line(frame: types.FrameType, event: str, value: Any) -> Any:
            if event == "line" and (work := work_in(frame.f_code.co_filename).get(frame.f_lineno)):
                mark(work)
            return on_line

        def on_call(frame: types.FrameType, event: str, value: Any) -> Any:
            is_generated = "AsyncCompile" in frame.f_globals and "extern_kernels" in frame.f_globals
            return on_line if is_generated and frame.f_code.co_name.startswith(_WRAPPER_FUNCTIONS) else None

        earlier = sys.gettrace()
        sys.settrace(on_call)
        try:
            return run()
        finally:
            sys.settrace(earlier)
            mark(None)


def _computes(node: torch.fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view


def _work_by_line(kernels: dict[str, tuple[str, ...]], backward: bool, file: str) -> dict[int, Work]:
    """Maps each line of a wrapper to the kernel that it calls, or to the next one, whose buffers it allocates."""
    found: dict[int, Work] = {}
    waiting: list[int] = []
    named: tuple[str, ...] | None = None
    for number, line in enumerate(linecache.getlines(file), 1):
        waiting.append(number)
        if comment := _SOURCE_NODES.match(line):
            named = tuple(filter(None, comment[1].split(", ")))
        elif (call := _CALLEE.match(line)) and (call[1] in kernels or (named is not None and "." in call[1])):
            found |= dict.fromkeys(waiting, Work(call[1], named or kernels.get(call[1], ()), backward))
            waiting, named = [], None
    return found


@contextlib.contextmanager
def following_compiler(mark: Mark) -> Iterator[None]:
    """Marks the work that Inductor does node by node: lowering, scheduling and generating code."""
    stack: list[Work | None] = [None]

    def working_on(original: Any, owner: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
        stack.append(Work("", tuple(evidence.origins(item))))
        mark(stack[-1])
        try:
            return original(owner, item, *args, **kwargs)
        finally:
            stack.pop()
            mark(stack[-1])

    with hooks.wrapping() as wrap:
        wrap(GraphLowering, "run_node", working_on)
        wrap(scheduler.Scheduler, "create_scheduler_node", working_on)
        wrap(CppScheduling, "codegen_node", working_on)
        wrap(SIMDScheduling, "codegen_node", working_on)
        yield


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """Hides every kernel that was built before.

    The precompiled headers stay, and are always used: without them, the smallest graph takes several times as long.
    """
    with utils.fresh_cache(), torch._inductor.config.patch(cpp_cache_precompile_headers=True):
        yield


def memory_events(profiler: Any, device: str, prefix: str) -> list[int | str]:
    """Gives, in order, the bytes of each allocation and release on a device, and the ranges named with `prefix`."""
    wanted = DeviceType.CPU if device == "cpu" else DeviceType.CUDA
    found: list[int | str] = []
    for event in sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[memory]" and event.device_type() == wanted:
            found.append(event.nbytes())
        elif event.name().startswith(prefix):
            found.append(event.name())
    return found
