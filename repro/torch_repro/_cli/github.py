"""Writes the lines by which GitHub Actions shows a red test as an annotation, at the user's own line of code."""

import contextlib
import os
import subprocess
from pathlib import Path

from torch_repro._case.parser import parse_case
from torch_repro._errors import ReproError
from torch_repro._replay import stored
from torch_repro._store.repro import SOURCE, Repro

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotate(repro: Repro, title: str, message: str) -> None:
    """Does nothing outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    file, _, line = _source_of(repro).rpartition(":")
    properties = {"file": path, "line": line} if (path := _in_checkout(file)) else {}
    properties["title"] = title
    listed = ",".join(f"{name}={value.translate(_IN_PROPERTY)}" for name, value in properties.items())
    command = f"::error {listed}::{message.translate(_IN_MESSAGE)}"
    print(command.encode(errors="backslashreplace").decode(), flush=True)


def _source_of(repro: Repro) -> str:
    """Returns the `file:line` of the failure, or "" if only the whole graph is known."""
    for cause in repro.manifest.signature.causes:
        if cause.sources:
            return cause.sources[-1]
    with contextlib.suppress(ReproError):
        form = repro.fresh_minified() or repro
        if form.manifest.stage == "source":
            return stored.source_line_of(form)
        suspects = {name for group in form.manifest.suspects for name in group}
        nodes = [node for node in parse_case(form.source, form.path / SOURCE).graph.nodes if node.source]
        is_narrow = form.manifest.minified or len({node.source for node in nodes}) == 1
        return next((node.source for node in reversed(nodes) if is_narrow or node.name in suspects), "")
    return ""


def _in_checkout(file: str) -> str:
    """Finds a file that is named from its import root. It returns "" unless exactly one file of the checkout fits."""
    if not file:
        return ""
    with contextlib.suppress(OSError):
        listing = subprocess.run(
            ["git", "-C", os.environ.get("GITHUB_WORKSPACE", "."), "ls-files", "-z"], capture_output=True
        )
        paths = [path for path in os.fsdecode(listing.stdout).split("\0") if f"/{path}".endswith(f"/{file}")]
        # Under Bazel only the test's own files are here, which tells its train.py from the others.
        paths = [path for path in paths if Path(path).exists()] or paths
        if len(paths) == 1:
            return paths[0]
    return ""
