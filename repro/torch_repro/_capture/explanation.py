"""Combines what the program's processes recorded for `explain`: graphs, breaks, recompiles and times."""

import contextlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
    """A place where Dynamo ended a graph.

    called_from: the user's own line that led there, if the place is in a library.
    left_in_eager: what runs in eager because of it, if that is more than the one call or branch.
    """

    source: str
    function: str
    reason: str
    explanation: str
    called_from: str = ""
    left_in_eager: str = ""


@dataclass(frozen=True)
class Recompile:
    """A repeated compilation of a function. `source` is where the function starts, or resumes after a graph break.

    guard_source: the line that made the guard that failed, if torch names one.
    hint: torch's own advice, if it has any.
    limit: the recompile limit, if this attempt hit it and so compiled nothing.
    """

    id: str
    source: str
    function: str
    called_from: str
    reason: str
    guard_source: str = ""
    hint: str = ""
    seconds: float = 0.0
    limit: int | None = None


@dataclass(frozen=True)
class RecompileGroup:
    """Recompiles of one function whose guards differ only in their values. `first` is one of them."""

    first: Recompile
    count: int
    seconds: float
    limit: int | None


@dataclass
class FunctionCalls:
    """All calls of one compiled function, whose three times add up to theirs. `eager_calls` ran no graph at all."""

    name: str
    source: str
    calls: int = 0
    eager_calls: int = 0
    compile_seconds: float = 0.0
    graph_seconds: float = 0.0
    eager_seconds: float = 0.0


@dataclass
class Explanation:
    """All that Dynamo did in a program. `frames` counts the attempts to compile, including those that gave no graph.

    Times are summed over all `processes`. `compile_seconds` is the sum of `phases`.
    """

    graphs: list[Graph] = field(default_factory=list)
    graph_breaks: list[GraphBreak] = field(default_factory=list)
    recompiles: list[Recompile] = field(default_factory=list)
    frames: int = 0
    compile_seconds: float = 0.0
    uncompiled: list[Uncompiled] = field(default_factory=list)
    recompile_groups: list[RecompileGroup] = field(default_factory=list)
    functions: list[FunctionCalls] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    cache_hits: int = 0
    cache_misses: int = 0
    processes: int = 0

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
    recompiles: list[Recompile] = []
    uncompiled: dict[tuple[str, str], Uncompiled] = {}
    functions: dict[tuple[int, int], FunctionCalls] = {}
    for process, path in enumerate(sorted(directory.glob("*.jsonl"))):
        graphs: dict[str, Graph] = {}
        found.processes += 1
        for entry in _entries(path):
            if "uncompiled" in entry:
                what = Uncompiled(**entry["uncompiled"])
                uncompiled.setdefault((what.name, what.source), what)
            elif "function" in entry:
                functions[process, entry["function"]] = FunctionCalls(**entry["totals"])
            elif "backward" in entry:
                seconds = _add_work(found, entry["work"])
                if entry["backward"] in graphs:
                    graphs[entry["backward"]].backward_compile_seconds += seconds
            else:
                _add_work(found, entry["work"])
                found.frames += 1
                if entry["graph"]:
                    found.graphs.append(graph := Graph(**entry["graph"], process=process))
                    graphs[graph.id] = graph
                for item in (GraphBreak(**item) for item in entry["breaks"]):
                    first = breaks.setdefault((item.source, item.reason), item)
                    if item.left_in_eager and not first.left_in_eager:
                        breaks[item.source, item.reason] = replace(first, left_in_eager=item.left_in_eager)
                recompiles += [Recompile(**entry["recompile"])] if entry["recompile"] else []
    found.graph_breaks, found.uncompiled = list(breaks.values()), list(uncompiled.values())
    found.recompiles = list({(item.source, item.id): item for item in recompiles}.values())
    found.recompile_groups = _grouped(recompiles)
    found.functions = _summed(functions.values())
    return found


def _add_work(found: Explanation, work: dict[str, Any]) -> float:
    for phase, seconds in work["phases"].items():
        found.phases[phase] = found.phases.get(phase, 0.0) + seconds
    found.compile_seconds = sum(found.phases.values())
    found.cache_hits += work["cache_hits"]
    found.cache_misses += work["cache_misses"]
    return float(sum(work["phases"].values()))


def _grouped(recompiles: list[Recompile]) -> list[RecompileGroup]:
    """Groups like recompiles, the costliest first. One that several ranks make counts once, with the time of all."""
    groups: dict[tuple[str, ...], list[Recompile]] = {}
    for item in recompiles:
        without_values = re.sub(r"(==|expected) .*|[\d.]+", "", item.reason)
        groups.setdefault((item.source, item.guard_source, without_values), []).append(item)
    found = (
        RecompileGroup(
            items[0],
            len({item.id for item in items}),
            sum(item.seconds for item in items),
            next((item.limit for item in items if item.limit is not None), None),
        )
        for items in groups.values()
    )
    return sorted(found, key=lambda group: -group.seconds)


def _summed(functions: Iterable[FunctionCalls]) -> list[FunctionCalls]:
    """Adds up each function's calls in all processes, and puts the costliest first."""
    totals: dict[tuple[str, str], FunctionCalls] = {}
    for item in functions:
        total = totals.setdefault((item.name, item.source), FunctionCalls(item.name, item.source))
        for name, value in vars(item).items():
            if not isinstance(value, str):
                setattr(total, name, getattr(total, name) + value)
    return sorted(
        totals.values(), key=lambda item: -(item.compile_seconds + item.graph_seconds + item.eager_seconds)
    )


def _entries(path: Path) -> list[Any]:
    entries = []
    for line in path.read_text().splitlines():
        # A process that was killed may have left half a line.
        with contextlib.suppress(ValueError):
            entries.append(json.loads(line))
    return entries
