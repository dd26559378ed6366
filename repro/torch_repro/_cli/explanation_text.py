"""Writes what `explain` found, as lines and as tables. The summary comes last, where a terminal leaves it in view."""

import collections

from torch_repro._capture.explanation import Explanation, FunctionCalls, Graph, GraphBreak, RecompileGroup
from torch_repro._cli.terminal import Table
from torch_repro._words import count, duration

_SHOWN_OPERATIONS = 6


def describe(explanation: Explanation, *, verbose: bool = False) -> str:
    if not explanation.frames:
        return "Nothing was compiled."
    several_processes = len({graph.process for graph in explanation.graphs}) > 1
    lines = [line for graph in explanation.graphs for line in _graph_lines(graph, several_processes, verbose)]
    return "\n".join(
        [
            *lines,
            *break_and_recompile_lines(explanation),
            *map(str, explanation.uncompiled),
            *map(_function_line, explanation.functions),
            *summary_lines(explanation),
        ]
    )


def tables(explanation: Explanation) -> list[Table]:
    several_processes = len({graph.process for graph in explanation.graphs}) > 1
    graphs = [
        (
            f"{graph.id} in process {graph.process}" if several_processes else graph.id,
            f"{graph.function} at {graph.source}",
            f"{len(graph.ops):,}: {_commonest_operations(graph)}",
            f"{len(graph.guards):,}",
            f"{graph.compile_seconds + graph.backward_compile_seconds:.1f} s",
        )
        for graph in explanation.graphs
    ]
    breaks = [
        (
            f"{item.function} at {item.source}{_called_from(item.called_from)}",
            item.reason,
            f"{item.explanation} {_left_in_eager(item)}",
        )
        for item in explanation.graph_breaks
    ]
    recompiles = [
        (f"{group.count:,}", _recompiled(group), duration(group.seconds), " ".join(_recompile_details(group)))
        for group in explanation.recompile_groups
    ]
    functions = [
        (
            f"{item.name} at {item.source}",
            f"{item.calls:,}",
            f"{item.eager_calls:,}",
            *map(duration, (item.compile_seconds, item.graph_seconds, item.eager_seconds)),
        )
        for item in explanation.functions
    ]
    found = [
        Table("Graphs", ("graph", "function", "operations", "guards", "compiling"), graphs),
        Table("Graph breaks", ("where", "reason", "explanation"), breaks),
        Table("Recompiles", ("times", "function", "compiling", "failed guard"), recompiles),
        Table(
            "Ran in eager",
            ("function", "reason"),
            [(f"{item.name} at {item.source}", item.reason) for item in explanation.uncompiled],
        ),
        Table(
            "Calls", ("function", "calls", "in eager", "compiling", "in graphs", "outside graphs"), functions
        ),
    ]
    return [table for table in found if table.rows]


def summary_lines(explanation: Explanation) -> list[str]:
    """Ranks where the time went, and gives the totals."""
    spent = {f"compiling: {phase}": seconds for phase, seconds in explanation.phases.items()} | {
        "running compiled graphs": sum(item.graph_seconds for item in explanation.functions),
        "running eager code and guards inside compiled functions": sum(
            item.eager_seconds for item in explanation.functions
        ),
    }
    total, ranked = sum(spent.values()), sorted(spent.items(), key=lambda item: -item[1])
    where = f", summed over {explanation.processes} processes" if explanation.processes > 1 else ""
    lines = [f"Where {duration(total)} went{where}:"]
    lines += [
        f"  {duration(seconds):>9}  {seconds / total:4.0%}  {what}" for what, seconds in ranked if seconds
    ]
    if lookups := explanation.cache_hits + explanation.cache_misses:
        lines.append(f"Inductor's cache had {explanation.cache_hits:,} of {count(lookups, 'graph')}.")
    return [*lines, _totals(explanation)]


def _function_line(item: FunctionCalls) -> str:
    calls = count(item.calls, "call")
    calls = f"{item.eager_calls:,} of {calls} ran in eager" if item.eager_calls else calls
    return (
        f"{item.name} at {item.source}: {calls}; {duration(item.compile_seconds)} compiling, "
        f"{duration(item.graph_seconds)} in graphs, {duration(item.eager_seconds)} outside them"
    )


def _totals(explanation: Explanation) -> str:
    totals = [
        count(len(explanation.graphs), "graph"),
        count(len(explanation.graph_breaks), "graph break"),
        count(len(explanation.recompiles), "recompile"),
    ]
    of_graphs = sum(graph.compile_seconds + graph.backward_compile_seconds for graph in explanation.graphs)
    wasted = round(explanation.compile_seconds - of_graphs, 1)
    rest = f", {wasted:.1f} s of it in attempts that gave no graph" if wasted > 0 else ""
    return f"{', '.join(totals)}; {explanation.compile_seconds:.1f} s of compiling{rest}."


def break_and_recompile_lines(explanation: Explanation) -> list[str]:
    lines = []
    for item in explanation.graph_breaks:
        lines.append(
            f"Graph break at {item.source} in {item.function}{_called_from(item.called_from)}: {item.reason}"
        )
        lines += [f"  {line}" for line in (item.explanation, _left_in_eager(item)) if line]
    for group in explanation.recompile_groups:
        lines.append(f"{count(group.count, 'recompile')} of {_recompiled(group)}, {duration(group.seconds)}")
        lines += [f"  {line}" for line in _recompile_details(group)]
    return lines


def _called_from(source: str) -> str:
    return f", called from {source}" if source else ""


def _left_in_eager(item: GraphBreak) -> str:
    return f"It leaves {item.left_in_eager or 'only that call or branch'} in eager."


def _recompiled(group: RecompileGroup) -> str:
    first = group.first
    return f"{first.function} at {first.guard_source or first.source}{_called_from(first.called_from)}"


def _recompile_details(group: RecompileGroup) -> list[str]:
    lines = [group.first.reason, *([f"torch's hint: {group.first.hint}"] if group.first.hint else [])]
    if group.limit is not None:
        lines.append(
            f"The recompile limit of {group.limit} was hit, so calls that fail the guards run in eager."
        )
    return lines


def _graph_lines(graph: Graph, several_processes: bool, verbose: bool) -> list[str]:
    process = f" in process {graph.process}" if several_processes else ""
    backward = (
        f" and {graph.backward_compile_seconds:.1f} s backward" if graph.backward_compile_seconds else ""
    )
    head = (
        f"Graph {graph.id}{process}: {graph.function} at {graph.source}, {count(len(graph.ops), 'operation')}, "
        f"{count(len(graph.guards), 'guard')}, {graph.compile_seconds:.1f} s{backward}"
    )
    if verbose:
        ops = [f"  {op['op']}  {op['source']}  {op['module']}".rstrip() for op in graph.ops]
        return [head, *ops, *(f"  guard: {guard}" for guard in graph.guards)]
    return [head, f"  {_commonest_operations(graph)}"]


def _commonest_operations(graph: Graph) -> str:
    counts = collections.Counter(op["op"] for op in graph.ops)
    shown = [f"{op} x{number}" if number > 1 else op for op, number in counts.most_common(_SHOWN_OPERATIONS)]
    return ", ".join([*shown, "..."] if len(counts) > _SHOWN_OPERATIONS else shown)
