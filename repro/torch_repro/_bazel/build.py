"""Builds an action target for each of many repros, in a single `bazel build`."""

import contextlib
import json
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_repro._bazel.action_errors import ActionError, read_action_error
from torch_repro._bazel.client import Client
from torch_repro._errors import Exit
from torch_repro._store.files import scratch

# The prefix of an action's lines, which has the package of its repro.
_ACTION_LINE = re.compile(r"torch-repro: //\S*: ")
_POLL_SECONDS = 0.5

_FLAGS = (
    "--keep_going",
    "--output_groups=+summary",
    "--remote_download_outputs=toplevel",
    "--nobuild_event_json_file_path_conversion",
    "--show_result=0",
    "--show_progress_rate_limit=15",
)


@dataclass(frozen=True)
class Built:
    """The outputs of an action that succeeded: `summary` is its --json object, and `directory` its --out."""

    summary: dict[str, Any]
    directory: Path


@dataclass(frozen=True)
class Failed:
    status: int
    message: str


def build(client: Client, labels: Sequence[str], *flags: str, suffix: str = "") -> dict[str, Built | Failed]:
    """`suffix` is what the name of each summary has after its target's name."""
    with scratch() as directory:
        log = _Log(directory / "events.json")
        client.announce("build", *flags, *labels)
        with (
            subprocess.Popen(
                client.command("build", *flags, *_FLAGS, f"--build_event_json_file={log.path}", *labels),
                cwd=client.workspace.root,
                env=client.environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as process,
            log.following_actions(),
        ):
            for line in process.stdout or ():
                log.show(line.rstrip("\n"))
        events = log.events()
        return {label: _outcome(label, suffix, events, log.errors) for label in labels}


class _Log:
    """Collects the output of a build: Bazel's own lines, its build events, and the lines of running actions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.errors: dict[str, ActionError] = {}
        self._shown: set[str] = set()
        self._lock = threading.Lock()

    def events(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in _whole_lines(self.path)]

    def show(self, line: str) -> None:
        with self._lock:
            if error := read_action_error(line):
                self.errors[error.package] = error
            elif line not in self._shown:
                if _ACTION_LINE.match(line):
                    self._shown.add(line)
                print(line, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def following_actions(self) -> Iterator[None]:
        """Shows the lines of local actions while they run, as far as possible.

        Bazel prints an action's output only when it ends. Until then, that of a local action is usually in a file.
        """
        done = threading.Event()

        def follow() -> None:
            root = None
            while not done.wait(_POLL_SECONDS):
                if root := root or _execution_root(self.events()):
                    for path in root.glob("bazel-out/_tmp/actions/stderr-*"):
                        for line in filter(_ACTION_LINE.match, _whole_lines(path)):
                            self.show(line)

        thread = threading.Thread(target=follow)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _whole_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
    except OSError:
        return []


def _execution_root(events: list[dict[str, Any]]) -> Path | None:
    return next((Path(e["workspaceInfo"]["localExecRoot"]) for e in events if "workspaceInfo" in e), None)


def _outcome(
    label: str, suffix: str, events: list[dict[str, Any]], errors: dict[str, ActionError]
) -> Built | Failed:
    def target_events(kind: str) -> list[dict[str, Any]]:
        return [event for event in events if event["id"].get(kind, {}).get("label", "").lstrip("@") == label]

    package, _, name = label.partition(":")
    root = _execution_root(events)
    if root and any(event.get("completed", {}).get("success") for event in target_events("targetCompleted")):
        wanted = f"{package}/{name}{suffix}.json".lstrip("/")
        files = (file for event in events for file in event.get("namedSetOfFiles", {}).get("files", ()))
        summary = root.joinpath(*next(file["pathPrefix"] for file in files if file["name"] == wanted), wanted)
        return Built(json.loads(summary.read_text()), summary.with_name(name))
    if target_events("actionCompleted"):
        if error := errors.get(package):
            return Failed(error.status, error.message)
        return Failed(Exit.UNJUDGED, f"The action of {label} did not finish: Bazel's reason is above.")
    return Failed(Exit.BAD_INPUT, f"Bazel could not build {label}: its reason is above.")
