"""Records each frame that Dynamo compiles, in one of the program's processes, for `explain`."""

import atexit
import contextlib
import functools
import json
import os
import re
import time
import traceback
from collections.abc import Iterator
from typing import Any

from torch_repro._capture.explanation import DIRECTORY_VARIABLE, Graph, GraphBreak, Recompile
from torch_repro._failures import messages
from torch_repro._torch.case.from_fx import origin_of, source_line
from torch_repro._torch.compat import compiled_calls, errors, frames
from torch_repro._torch.compat.compile_phases import CompileWork
from torch_repro._torch.errors.signature import is_users
from torch_repro._torch.hooks.call_times import CallTimes
from torch_repro._torch.hooks.function_names import start_of, watching_uncompiled

_never_closed = contextlib.ExitStack()


def activate() -> None:
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        atexit.register(_never_closed.enter_context(recording(directory)).report_all)


@contextlib.contextmanager
def recording(directory: str) -> Iterator[CallTimes]:
    def write(entry: dict[str, Any]) -> None:
        # A process may outlive the command, and with it the directory.
        with (
            contextlib.suppress(OSError),
            open(os.path.join(directory, _file_name(os.getpid())), "a") as file,
        ):
            file.write(json.dumps(entry) + "\n")

    def compiled(work: CompileWork, entry: dict[str, Any]) -> None:
        times.note_compiling(sum(work.phases.values()))
        write(entry | {"work": vars(work)})

    times = CallTimes(lambda number, totals: write({"function": number, "totals": vars(totals)}))
    os.register_at_fork(after_in_child=times.forget)
    with (
        frames.watching_frames(
            _operations,
            lambda frame: compiled(frame.work, _entry(frame)),
            lambda id, work: compiled(work, {"backward": id}),
            times.timed,
        ),
        watching_uncompiled(lambda what: write({"uncompiled": vars(what)})),
        compiled_calls.watching_compiled_calls(times.starting),
    ):
        yield times
    times.report_all()


@functools.cache
def _file_name(pid: int) -> str:
    # The time comes first, so that the files sort by when each process first compiled.
    return f"{time.time_ns()}-{pid}.jsonl"


def _operations(module: Any) -> list[dict[str, str]]:
    calls = (node for node in module.graph.nodes if node.op.startswith("call_"))
    return [
        {"op": getattr(node.target, "__name__", str(node.target)), "source": source, "module": submodule}
        for node in calls
        for source, submodule, _ in [origin_of(node)]
    ]


def _entry(frame: frames.Frame) -> dict[str, Any]:
    function, start = start_of(frame.code)
    seconds, graph = sum(frame.work.phases.values()), None
    if frame.graph is not None:
        graph = Graph(frame.id, function, start, frame.graph, frame.guards, seconds)
    return {
        "graph": {key: value for key, value in vars(graph).items() if key != "process"} if graph else None,
        "breaks": [vars(_graph_break(text, stack, frame)) for text, stack in frame.breaks],
        "recompile": None if frame.failed_guards is None else vars(_recompile(frame, seconds)),
    }


def _recompile(frame: frames.Frame, seconds: float) -> Recompile:
    function, start = start_of(frame.code)
    caller = _innermost(traceback.extract_stack())
    # The first guard is that of the latest compilation. Below it, torch says where the guard was made.
    text = "".join((frame.failed_guards or [])[:1])
    made_at = [
        traceback.FrameSummary(file, int(line), "", lookup_line=False)
        for file, line in re.findall(r'^ *File "(.+)", line (\d+)', text, re.MULTILINE)
    ]
    hint = re.search(r"\(HINT: (.*)\)", text)
    return Recompile(
        frame.id,
        start,
        function,
        _line_of(caller),
        re.sub(r"^\S+/\d+: |\s+# .*| *\(HINT: .*", "", messages.first_line(text)) or "torch gives no reason",
        _line_of(_innermost_own(made_at) or _innermost(made_at)),
        hint[1] if hint else "",
        seconds,
        frame.recompile_limit,
    )


def _line_of(entry: traceback.FrameSummary | None) -> str:
    return source_line(entry.filename, entry.lineno) if entry else ""


def _innermost(stack: frames.Stack) -> traceback.FrameSummary | None:
    return next((entry for entry in reversed(stack) if is_users(entry.filename)), None)


def _innermost_own(stack: frames.Stack) -> traceback.FrameSummary | None:
    """Returns the innermost frame that is in no installed library."""
    return _innermost([entry for entry in stack if not re.search(r"/(site|dist)-packages/", entry.filename)])


def _graph_break(text: str, stack: frames.Stack, frame: frames.Frame) -> GraphBreak:
    whole, source = start_of(frame.code)
    function = whole
    if entry := _innermost(stack) or next(reversed(stack), None):
        function, source = errors.without_resuming(entry.name), _line_of(entry)
    # Dynamo may be tracing a library's function by itself, and the user's code is then among its callers.
    own = _line_of(_innermost_own([*traceback.extract_stack(), *stack]))
    explanation = re.search(r"^\s*Explanation: (.*)", text, re.MULTILINE)
    return GraphBreak(
        source,
        function,
        messages.first_line(text),
        messages.first_line(explanation[1] if explanation else ""),
        "" if own == source else own,
        f"all of {whole}" if frame.is_left_to_eager else "",
    )
