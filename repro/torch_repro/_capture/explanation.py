"""Combines what the program's processes recorded for `explain`: graphs, graph breaks and recompiles."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_repro._capture.summary import Uncompiled
from torch_repro._words import count

# This has the prefix of capture's variable, so that replay workers do not inherit it.
DIRECTORY_VARIABLE = "TORCH_REPRO_CAPTURE_EXPLAIN"


@dataclass
class Graph:
    """A graph that Dynamo compiled.

    `id` is the compile id in torch's logs. `ops` has each operation's `op`, `source` and `module`.
    """

    id: str
    function: str
    source: str
    ops: list[dict[str, str]]
    guards: list[str]
    compile_seconds: float
    backward_compile_seconds: float = 0.0
    process: int = 0


@dataclass(frozen=True)
class GraphBreak:
    source: str
    function: str
    reason: str
    explanation: str


@dataclass(frozen=True)
class Recompile:
    """A repeated compilation of a function. `source` is where the function starts, or resumes after a graph break."""

    id: str
    source: str
    function: str
    called_from: str
    reason: str


@dataclass
class Explanation:
    """All that Dynamo did in a program. `frames` counts the attempts to compile, including those that gave no graph."""

    graphs: list[Graph] = field(default_factory=list)
    graph_breaks: list[GraphBreak] = field(default_factory=list)
    recompiles: list[Recompile] = field(default_factory=list)
    frames: int = 0
    compile_seconds: float = 0.0
    uncompiled: list[Uncompiled] = field(default_factory=list)

    def passed_limits(self, max_graph_breaks: int | None, max_recompiles: int | None) -> list[str]:
        """Returns a sentence for each limit that the program exceeds."""
        limits = (
            ("graph break", len(self.graph_breaks), "--max-graph-breaks", max_graph_breaks),
            ("recompile", len(self.recompiles), "--max-recompiles", max_recompiles),
        )
        return [
            f"The program has {count(found, noun)}, more than {flag} {limit}."
            for noun, found, flag, limit in limits
            if limit is not None and found > limit
        ]


def read_explanation(directory: Path) -> Explanation:
    """Reads and merges the records of every process.

    A graph break counts once for its line, though Dynamo meets it again in each caller, recompile and rank.
    """
    found = Explanation()
    breaks: dict[tuple[str, str], GraphBreak] = {}
    recompiles: dict[tuple[str, str], Recompile] = {}
    uncompiled: dict[tuple[str, str], Uncompiled] = {}
    for process, path in enumerate(sorted(directory.glob("*.jsonl"))):
        graphs: dict[str, Graph] = {}
        for entry in _entries(path):
            if "uncompiled" in entry:
                what = Uncompiled(**entry["uncompiled"])
                uncompiled.setdefault((what.name, what.source), what)
                continue
            found.compile_seconds += entry["seconds"]
            if "backward" in entry:
                if entry["backward"] in graphs:
                    graphs[entry["backward"]].backward_compile_seconds += entry["seconds"]
                continue
            found.frames += 1
            if entry["graph"]:
                found.graphs.append(graph := Graph(**entry["graph"], process=process))
                graphs[graph.id] = graph
            for item in (GraphBreak(**item) for item in entry["breaks"]):
                breaks.setdefault((item.source, item.reason), item)
            if entry["recompile"]:
                recompile = Recompile(**entry["recompile"])
                recompiles.setdefault((recompile.source, recompile.id), recompile)
    found.graph_breaks, found.recompiles = list(breaks.values()), list(recompiles.values())
    found.uncompiled = list(uncompiled.values())
    return found


def _entries(path: Path) -> list[Any]:
    entries = []
    for line in path.read_text().splitlines():
        # A process that was killed may have left half a line.
        with contextlib.suppress(ValueError):
            entries.append(json.loads(line))
    return entries
