"""Runs a case in plain Python, to learn what its functions are called with and what its expressions give."""

import ast
import contextlib
import gc
import inspect
import sys
import types
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_repro._failures.phases import EAGER
from torch_repro._replay.source_tasks import RecordExpressions, SaveCallees, SeenValue
from torch_repro._source import syntax
from torch_repro._source.case import EXPORT, SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.source.call_recorder import CallRecorder
from torch_repro._torch.source.function_text import CASE_FILE
from torch_repro._torch.source.namespace import Namespace
from torch_repro._torch.worker.source.running import loaded, run_calls
from torch_repro._torch.worker.source.sandbox import OutsideEffect
from torch_repro._torch.worker.tracker import tracker

_MOST_CALLEES = 64
_LONGEST_LITERAL = 60
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOTE = "torch_repro_note_value"


@dataclass
class _Callee:
    """One function. `recorder` is None if it cannot be saved. `last_call` is the case's call that last ran it."""

    recorder: CallRecorder | None = field(default_factory=CallRecorder)
    last_call: int = 0
    returned_at: int = 0


class _CalleeWatch:
    """Saves the first call of each of the case's functions within each of the case's own calls."""

    def __init__(self, blobs: Blobs, modules_only: bool) -> None:
        self.callees: dict[types.CodeType, _Callee] = {}
        self._blobs, self._modules_only = blobs, modules_only
        self._calls = self._returns = 0

    def compile(self, function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._calls += 1
            sys.setprofile(self._event)
            try:
                return function(*args, **kwargs)
            finally:
                sys.setprofile(None)

        return call

    def _event(self, frame: types.FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _SUSPENDS
        if code.co_filename != CASE_FILE or not is_function or code.co_name.endswith(("comp>", "__init__")):
            return
        if event == "call" and (code in self.callees or len(self.callees) < _MOST_CALLEES):
            callee = self.callees.setdefault(code, _Callee())
            if callee.recorder and callee.last_call != self._calls:
                callee.last_call = self._calls
                try:
                    callee.recorder.record(*self._call_in(frame), self._blobs)
                except UnsavableError:
                    callee.recorder = None
        elif event == "return" and code in self.callees and not self.callees[code].returned_at:
            self._returns += 1
            self.callees[code].returned_at = self._returns

    def _call_in(self, frame: types.FrameType) -> tuple[Any, list[Any], dict[str, Any]]:
        code, (names, star, double_star, values) = frame.f_code, inspect.getargvalues(frame)
        args = [*(values[name] for name in names[: code.co_argcount]), *values.get(star or "", ())]
        kwargs = {
            **{name: values[name] for name in names[code.co_argcount :]},
            **values.get(double_star or "", {}),
        }
        if args and isinstance(args[0], torch.nn.Module) and code.co_name == "forward":
            return args[0], args[1:], kwargs
        if self._modules_only:
            raise UnsavableError("only a module can be exported")
        method = inspect.getattr_static(type(args[0]), code.co_name, None) if args else None
        if getattr(method, "__code__", None) is code:
            return types.MethodType(method, args[0]), args[1:], kwargs  # type: ignore[arg-type]
        for function in gc.get_referrers(code):
            if isinstance(function, types.FunctionType) and function.__code__ is code:
                with contextlib.suppress(ValueError):
                    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
                    if all(values.get(name) is cell.cell_contents for name, cell in cells):
                        return function, args, kwargs
        raise UnsavableError("the function was not found")


def save_callees(task: SaveCallees) -> list[SourceCase]:
    watch = _CalleeWatch(task.blobs, task.case.state.backend == EXPORT)
    # The sandbox ends all writing elsewhere, so the blobs' directory has to be there.
    task.blobs.directories[0].mkdir(parents=True, exist_ok=True)
    tracker.enter(EAGER)
    with (
        contextlib.suppress(OutsideEffect),
        loaded(task.case, task.blobs, writable=task.blobs.directories[0]) as module,
    ):
        run_calls(task.case, module, watch.compile, copying=False)
    callees = sorted(watch.callees.values(), key=lambda callee: callee.returned_at)
    return [callee.recorder.case(task.case.state) for callee in callees if callee.recorder]


def record_expressions(task: RecordExpressions) -> dict[int, SeenValue]:
    seen: dict[int, SeenValue | None] = {}

    def note(position: int, value: Any) -> Any:
        if position not in seen:
            seen[position] = _described(value)
        return value

    tree = syntax.parse(task.case.text)
    positions = {node: position for position, node in enumerate(syntax.walk(tree))}
    tracker.enter(EAGER)
    with (
        contextlib.suppress(OutsideEffect),
        loaded(task.case, task.blobs, _noting(tree, positions), {_NOTE: note}) as module,
    ):
        run_calls(task.case, module, lambda function: function, copying=False)
    return {position: value for position, value in seen.items() if value}


def _noting(tree: ast.Module, positions: dict[ast.AST, int]) -> ast.Module:
    """Wraps each expression in a call that notes its value. Line numbers stay."""

    class Noting(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.pattern | ast.JoinedStr):
                return node
            is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            is_value = isinstance(
                node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.BinOp | ast.Compare
            )
            position = positions.get(node)
            self.generic_visit(node)
            if not (is_read and is_value):
                return node
            assert isinstance(node, ast.expr)
            return ast.copy_location(
                ast.Call(ast.Name(_NOTE, ast.Load()), [ast.Constant(position), node], []), node
            )

    Noting().visit(tree)
    return ast.fix_missing_locations(tree)


def _described(value: Any) -> SeenValue | None:
    if (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not value.is_nested
    ):
        arguments = [*map(str, value.shape)] if value.dim() else ["()"]
        arguments += [f"dtype={value.dtype}"] * (value.dtype != torch.float32)
        arguments += [f"device={str(value.device)!r}"] * (not value.is_cpu)
        is_small = value.numel() <= _LONGEST_LITERAL and not value.is_meta and bool(value.isfinite().all())
        return SeenValue(", ".join(arguments), True, repr(value.tolist()) if is_small else "")
    if isinstance(value, bool | int | float | str | tuple | types.NoneType | torch.dtype):
        code = Namespace().literal(value)
        return SeenValue(code, False) if code and len(code) <= _LONGEST_LITERAL else None
    return None
