"""Writes a capture's summary, as text and as JSON: what was found, and how much of the program that covers."""

import dataclasses

from torch_repro._capture.summary import CaptureSummary, GraphCoverage
from torch_repro._cli.next_steps import next_steps
from torch_repro._failures.kinds import COST_KINDS
from torch_repro._words import count

_SHOWN_GRAPHS = 8


def summary_data(summary: CaptureSummary) -> dict[str, object]:
    return {
        "repros": [str(path) for path in summary.repros],
        "graphs": summary.graphs,
        "checked": summary.checked,
        "calls": summary.calls,
        "skipped": [
            {"graph": skip.graph, "rank": skip.rank, "reason": skip.reason} for skip in summary.skipped
        ],
        "coverage": list(map(dataclasses.asdict, _in_order(summary.coverage))),
        "uncompiled": list(map(dataclasses.asdict, summary.uncompiled)),
        "non_finite": list(map(dataclasses.asdict, summary.non_finite)),
        "functions": list(map(dataclasses.asdict, summary.functions)),
        "costs": list(map(dataclasses.asdict, summary.costs)),
    }


def describe(summary: CaptureSummary, advice: str = "") -> str:
    steps = [line for path in summary.repros for line in next_steps(path)]
    return "\n".join([*coverage_lines(summary), *filter(None, [advice]), *steps])


def coverage_lines(summary: CaptureSummary) -> list[str]:
    checked = f"{summary.checked:,} of {count(summary.calls, 'call')} checked"
    lines = [f"{count(summary.graphs, 'graph')} seen, {checked}, {count(len(summary.repros), 'repro')}."]
    if not summary.graphs and not summary.repros:
        lines.append("No graph was compiled, so nothing was checked.")
    graphs = _in_order(summary.coverage)
    for graph in graphs[:_SHOWN_GRAPHS]:
        lines += [_graph_line(graph), *_cost_lines(summary, graph)]
    if len(graphs) > _SHOWN_GRAPHS:
        lines.append(f"  and {len(graphs) - _SHOWN_GRAPHS:,} more, which --json lists")
    lines += _function_lines(summary)
    lines += [f"Not compiled, so not checked: {item}" for item in summary.uncompiled]
    lines += skip_lines(summary)
    return lines + [f"Graph {item.graph}, call {item.call}: {item.detail}" for item in summary.non_finite]


def advice_after(summary: CaptureSummary, program_status: int, *, watched_nan: bool) -> str:
    """Says what to run next when the program failed, capture found no cause, and some calls were not checked."""
    unchecked = summary.calls - summary.checked
    if not program_status or summary.repros or summary.non_finite or unchecked <= 0:
        return ""
    last = max((graph.calls for graph in summary.coverage), default=summary.calls)
    nan = "" if watched_nan else "If it met a NaN or an infinity, rerun with --watch-nan. "
    return (
        f"The program exited with {program_status}, and {count(unchecked, 'call')} went unchecked. {nan}"
        f"To check its last calls, rerun with --calls {max(last - 9, 1)}:{last}."
    )


def skip_lines(summary: CaptureSummary) -> list[str]:
    """Returns one line for each reason to skip something, with all the graphs and ranks that it applies to."""
    lines = []
    for reason in dict.fromkeys(skip.reason for skip in summary.skipped):
        where = "; ".join(skip.where for skip in summary.skipped if skip.reason == reason and skip.where)
        lines.append(f"Skipped: {where}: {reason}" if where else f"Skipped: {reason}")
    return lines


def _function_lines(summary: CaptureSummary) -> list[str]:
    checked = [function for function in summary.functions if function.checked]
    calls = count(sum(function.checked for function in checked), "call")
    lines = (
        [f"Compared with plain Python: {calls} of {count(len(checked), 'compiled function')}."]
        if checked
        else []
    )
    skipped = " ".join(skip.reason for skip in summary.skipped)
    unsaid = (item for item in summary.functions if item.unchecked and item.unchecked not in skipped)
    return [
        *lines,
        *dict.fromkeys(f"Not compared with plain Python: {item.name}: {item.unchecked}." for item in unsaid),
    ]


def _cost_lines(summary: CaptureSummary, graph: GraphCoverage) -> list[str]:
    """Gives the costs of the first call of a graph that was measured."""
    costs = [cost for cost in summary.costs if (cost.graph, cost.rank) == (graph.graph, graph.rank)]
    return [
        f"    {COST_KINDS[cost.kind].summary(cost.compiled, cost.baseline)}."
        for cost in costs
        if cost.call == costs[0].call
    ]


def _in_order(graphs: list[GraphCoverage]) -> list[GraphCoverage]:
    return sorted(graphs, key=lambda graph: graph.rank or 0)


def _graph_line(graph: GraphCoverage) -> str:
    rank = f"rank {graph.rank}, " if graph.rank is not None else ""
    source = f" at {graph.source}" if graph.source else ""
    return f"  {rank}graph {graph.graph}, {graph.name}{source}: {graph.checked:,} of {count(graph.calls, 'call')}"
