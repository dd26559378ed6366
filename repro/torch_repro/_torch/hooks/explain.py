"""Writes down, inside one of the program's processes, each frame that Dynamo compiles."""

import contextlib
import functools
import json
import os
import re
import time
import traceback
from typing import Any

from torch_repro._capture.explanation import DIRECTORY_VARIABLE, Graph, GraphBreak, Recompile
from torch_repro._failures import messages
from torch_repro._torch.case import from_fx
from torch_repro._torch.case.from_fx import source_line
from torch_repro._torch.compat import errors, frames
from torch_repro._torch.errors.signature import is_users

_forever = contextlib.ExitStack()


def activate() -> None:
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        _forever.enter_context(recording(directory))


def recording(directory: str) -> contextlib.AbstractContextManager[None]:
    def write(entry: dict[str, Any]) -> None:
        # A process may outlive the command, and with it the directory.
        with (
            contextlib.suppress(OSError),
            open(os.path.join(directory, _file_name(os.getpid())), "a") as file,
        ):
            file.write(json.dumps(entry) + "\n")

    return frames.watching_frames(
        _operations,
        lambda frame: write(_entry(frame)),
        lambda id, took: write({"backward": id, "seconds": took}),
    )


@functools.cache
def _file_name(pid: int) -> str:
    """Sorts processes by when they first compiled."""
    return f"{time.time_ns()}-{pid}.jsonl"


def _operations(module: Any) -> list[dict[str, str]]:
    calls = (node for node in module.graph.nodes if node.op.startswith("call_"))
    return [
        {"op": getattr(node.target, "__name__", str(node.target)), "source": source, "module": inside}
        for node in calls
        for source, inside, _ in [from_fx.origin_of(node)]
    ]


def _entry(frame: frames.Frame) -> dict[str, Any]:
    function, start = _function_of(frame.code)
    graph = recompile = None
    if frame.graph is not None:
        graph = Graph(frame.id, function, start, frame.graph, frame.guards, frame.seconds)
    if frame.failed_guards is not None:
        caller = _innermost(traceback.extract_stack())
        called_from = source_line(caller.filename, caller.lineno) if caller else ""
        reason = re.sub(r"^\S+/\d+: |\s+# .*", "", messages.first_line("".join(frame.failed_guards[:1])))
        recompile = Recompile(frame.id, start, function, called_from, reason or "torch gives no reason")
    return {
        "seconds": frame.seconds,
        "graph": graph and {key: value for key, value in vars(graph).items() if key != "process"},
        "breaks": [vars(_graph_break(text, stack, function, start)) for text, stack in frame.breaks],
        "recompile": recompile and vars(recompile),
    }


def _function_of(code: Any) -> tuple[str, str]:
    """What follows a graph break is a function of its own, named after the line."""
    resumed = re.fullmatch(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_(\d+))+", code.co_name)
    name, line = resumed.groups() if resumed else (code.co_name, code.co_firstlineno)
    return name, source_line(code.co_filename, line)


def _innermost(stack: frames.Stack) -> traceback.FrameSummary | None:
    return next((entry for entry in reversed(stack) if is_users(entry.filename)), None)


def _graph_break(text: str, stack: frames.Stack, function: str, start: str) -> GraphBreak:
    if entry := _innermost(stack) or next(reversed(stack), None):
        function = errors.without_resuming(entry.name)
        start = source_line(entry.filename, entry.lineno)
    explanation = re.search(r"^\s*Explanation: (.*)", text, re.MULTILINE)
    return GraphBreak(
        start, function, messages.first_line(text), messages.first_line(explanation[1] if explanation else "")
    )
