"""Tells which parts of the compiler act on a graph, and what code they generate."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._inductor import lowering
from torch._inductor.compiler_bisector import CompilerBisector
from torch._inductor.graph import GraphLowering
from torch._inductor.pattern_matcher import PatternMatcherPass
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from torch_repro._torch.compat.patch import patched

# Called with a layer, the name of a part in it, and whether that part raised.
Seen = Callable[[str, str, bool], None]


@contextlib.contextmanager
def watching_parts(seen: Seen) -> Iterator[None]:
    """Reports patterns that match, passes that change the graph, and each decomposition and lowering."""
    observer = GraphTransformObserver
    with (
        patched(PatternMatcherPass, "apply", _patterns(PatternMatcherPass.apply, seen)),
        patched(observer, "apply_graph_pass", _passes(observer.apply_graph_pass, seen)),
        patched(observer, "apply_gm_pass", _passes(observer.apply_gm_pass, seen)),
        patched(GraphLowering, "call_function", _lowerings(GraphLowering.call_function, seen)),
        patched(CompilerBisector, "disable_subsystem", _decompositions(seen)),
    ):
        yield


def watching_code(seen: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    """Reports each generated module before it is built."""
    return patched(GraphLowering, "save_output_code", seen)


@contextlib.contextmanager
def _reporting_errors(seen: Seen, layer: str, name: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except Exception:
        seen(layer, name(), True)
        raise


def _pattern_name(entry: Any, check: Any) -> str:
    """Returns the name of a pattern, as `switches.without_patterns` expects it."""
    function: Any = getattr(entry, "handler", None) or inspect.getclosurevars(check).nonlocals.get(
        "search_fn"
    )
    return f"{getattr(function, '__module__', '').rpartition('.')[2]}.{getattr(function, '__name__', '')}"


def _patterns(original: Any, seen: Seen) -> Any:
    def check(entry: Any, accepts: Any, match: Any) -> Any:
        with _reporting_errors(seen, "pattern", lambda: _pattern_name(entry, accepts)):
            accepted = accepts(match)
        # Calling bool() on a SymBool would add a guard.
        if isinstance(accepted, torch.SymBool) or accepted:
            seen("pattern", _pattern_name(entry, accepts), False)
        return accepted

    def apply(self: Any, graph: Any) -> Any:
        entries = {id(entry): entry for listed in self.patterns.values() for entry in listed}
        with contextlib.ExitStack() as stack:
            for entry in entries.values():
                stack.enter_context(
                    patched(entry, "extra_check", functools.partial(check, entry, entry.extra_check))
                )
            return original(self, graph)

    return apply


def _passes(original: Any, seen: Seen) -> Any:
    def apply(self: Any, function: Any) -> Any:
        before = str(self.gm.graph)
        with _reporting_errors(seen, "pass", lambda: str(self.passname)):
            result = original(self, function)
        if str(self.gm.graph) != before:
            seen("pass", self.passname, False)
        return result

    return apply


def _lowerings(original: Any, seen: Seen) -> Any:
    def call_function(self: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        is_operator = isinstance(target, torch._ops.OpOverload)
        if not is_operator or target not in lowering.lowerings or target in lowering.fallbacks:
            return original(self, target, *args, **kwargs)
        seen("view" if target.is_view else "lowering", str(target), False)
        with _reporting_errors(seen, "lowering", lambda: str(target)):
            return original(self, target, *args, **kwargs)

    return call_function


def _decompositions(seen: Seen) -> Any:
    """Returns a replacement for the bisector's `disable_subsystem`, which torch calls before each decomposition."""

    def disable_subsystem(backend: str, subsystem: str, describe: Any = None) -> bool:
        if subsystem == "decomposition":
            seen("decomposition", str(inspect.getclosurevars(describe).nonlocals["op"]), False)
        return False

    return staticmethod(disable_subsystem)
