"""Loads a case's text as a module, and makes its calls."""

import ast
import contextlib
import importlib
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from torch_repro import v1
from torch_repro._case.case import Case
from torch_repro._case.graph import Function
from torch_repro._replay.source_tasks import RESULT
from torch_repro._source import syntax
from torch_repro._source.case import CALLS, EXPORT, SourceCase, callee_of
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import State
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import tracing
from torch_repro._torch.source import saved_tensors
from torch_repro._torch.source.function_text import CASE_FILE, CASE_MODULE
from torch_repro._torch.worker import state as process_state
from torch_repro._torch.worker.source.sandbox import sandbox
from torch_repro._torch.worker.source.snapshots import Snapshot, snapshot

Compile = Callable[[Any], Any]


@contextlib.contextmanager
def loaded(
    case: SourceCase,
    blobs: Blobs,
    tree: ast.Module | None = None,
    names: dict[str, Any] | None = None,
    *,
    writable: Path | None = None,
) -> Iterator[types.ModuleType]:
    """Runs the case's top level in the sandbox, with the recorded settings.

    `tree` is run in place of the text, and may use the extra globals `names`. `writable` is open for our own output.
    """
    for name in case.imports:
        importlib.import_module(name)
    module = sys.modules[CASE_MODULE] = types.ModuleType(CASE_MODULE)
    vars(module).update(names or {}, __file__=CASE_FILE, v1=v1)
    linecache.cache[CASE_FILE] = (len(case.text), None, case.text.splitlines(keepends=True), CASE_FILE)
    # The sandbox changes the working directory.
    saved_tensors.blobs_of_replay.append(Blobs(tuple(path.absolute() for path in blobs.directories)))
    state = process_state.supported(case.state)[0]
    only_state = Loaded(Case(Function("graph", (), (), ()), {}, state=state), blobs, vars(module))
    with process_state.configured(only_state), sandbox(writable):
        torch.set_default_dtype(getattr(torch, state.default_dtype))
        exec(compile(tree or case.text, CASE_FILE, "exec", dont_inherit=True), vars(module))
        yield module


def compiler_for(state: State, module: types.ModuleType) -> Compile:
    if state.backend != EXPORT:
        return lambda function: torch.compile(
            function, backend=state.backend, fullgraph=state.fullgraph, dynamic=state.dynamic
        )
    options = {
        name: eval(value["python"], vars(module)) if isinstance(value, dict) else value
        for name, value in state.options.items()
    }
    return lambda model: lambda *args, **kwargs: torch.export.export(model, args, kwargs, **options)


@dataclass
class Step:
    """One `yield` of `calls`: its line, and a copy of each item by the code that gives it."""

    line: int
    items: dict[str, Snapshot]


@dataclass
class Run:
    """One run of `calls`. `error` ended it, inside a compiled function if `failed_in_call`.

    `function` names the last function that was called.
    """

    steps: list[Step] = field(default_factory=list)
    error: Exception | None = None
    failed_in_call: bool = False
    function: str = ""


def run_calls(case: SourceCase, module: types.ModuleType, compile: Compile, *, copying: bool = True) -> Run:
    run = Run()

    def watched(function: Any) -> Callable[..., Any]:
        compiled = compile(function)
        run.function = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return compiled(*args, **kwargs)
            except Exception:
                run.failed_in_call = True
                raise

        return call

    yields = {node.lineno: node for node in syntax.walk(case.calls) if isinstance(node, ast.Yield)}
    with tracing.restoring_modes():
        calls = getattr(module, CALLS)(watched)
        while True:
            try:
                items = next(calls)
            except StopIteration:
                return run
            except Exception as error:
                return replace(run, error=error)
            line, seen = calls.gi_frame.f_lineno, dict[int, Any]()
            named = _named(yields[line], items) if copying and line in yields else {}
            run.steps.append(Step(line, {name: snapshot(item, seen) for name, item in named.items()}))


def _named(node: ast.Yield, items: Any) -> dict[str, Any]:
    def name(part: ast.expr) -> str:
        calls = {call: ast.Name(RESULT) for call in ast.walk(part) if callee_of(call)}
        return ast.unparse(syntax.edited(part, calls))

    if isinstance(node.value, ast.Tuple):
        return dict(zip(map(name, node.value.elts), items, strict=False))
    return {name(node.value): items} if node.value else {}
