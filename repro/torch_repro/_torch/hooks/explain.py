"""Records each frame that Dynamo compiles, in one of the program's processes, for `explain`."""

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
from torch_repro._torch.compat import errors, frames
from torch_repro._torch.errors.signature import is_users
from torch_repro._torch.hooks.function_names import start_of, watching_uncompiled

_never_closed = contextlib.ExitStack()


def activate() -> None:
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        _never_closed.enter_context(recording(directory))


@contextlib.contextmanager
def recording(directory: str) -> Iterator[None]:
    def write(entry: dict[str, Any]) -> None:
        # A process may outlive the command, and with it the directory.
        with (
            contextlib.suppress(OSError),
            open(os.path.join(directory, _file_name(os.getpid())), "a") as file,
        ):
            file.write(json.dumps(entry) + "\n")

    with (
        frames.watching_frames(
            _operations,
            lambda frame: write(_entry(frame)),
            lambda id, seconds: write({"backward": id, "seconds": seconds}),
        ),
        watching_uncompiled(lambda what: write({"uncompiled": vars(what)})),
    ):
        yield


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
        "graph": {key: value for key, value in vars(graph).items() if key != "process"} if graph else None,
        "breaks": [vars(_graph_break(text, stack, function, start)) for text, stack in frame.breaks],
        "recompile": vars(recompile) if recompile else None,
    }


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
