import argparse
import collections
import dataclasses

from torch_repro._capture.explanation import Explanation, Graph
from torch_repro._cli.commands.capture import command_of
from torch_repro._cli.terminal import Outcome, Table
from torch_repro._errors import Exit
from torch_repro._words import count

HELP = "run a program unedited, and list its graphs, graph breaks and recompiles"

_SHOWN_OPERATIONS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_limits(parser)
    parser.add_argument("--verbose", action="store_true", help="list every operation and guard")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- python PROGRAM ARGS...")


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-graph-breaks", type=_limit, metavar="N", help="exit with 10 on more than N graph breaks"
    )
    parser.add_argument(
        "--max-recompiles", type=_limit, metavar="N", help="exit with 10 on more than N recompiles"
    )


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.explain import explain

    explanation, status = explain(command_of(args))
    exceeded = explanation.passed_limits(args.max_graph_breaks, args.max_recompiles)
    closing_lines = list(exceeded)
    if status:
        closing_lines.append(f"The program exited with {status}.")
    elif exceeded:
        status = Exit.FAILED
    elif not explanation.frames and (args.max_graph_breaks, args.max_recompiles) != (None, None):
        # Nothing was compiled, so the limits were not checked, which must not read as a pass.
        status = Exit.UNJUDGED
    text = "\n".join([describe(explanation, verbose=args.verbose), *closing_lines])
    # --verbose lists every operation and guard, which reads better as lines than in a table.
    layout: list[Table | str] = (
        [*_tables(explanation), _totals(explanation), *closing_lines]
        if explanation.frames and not args.verbose
        else []
    )
    return Outcome(status, text, {**dataclasses.asdict(explanation), "passed_limits": exceeded}, layout)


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
            _totals(explanation),
        ]
    )


def _tables(explanation: Explanation) -> list[Table]:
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
        (f"{item.function} at {item.source}", item.reason, item.explanation)
        for item in explanation.graph_breaks
    ]
    recompiles = [
        (item.id, f"{item.function} at {item.source}", item.called_from, item.reason)
        for item in explanation.recompiles
    ]
    tables = [
        Table("Graphs", ("graph", "function", "operations", "guards", "compiling"), graphs),
        Table("Graph breaks", ("where", "reason", "explanation"), breaks),
        Table("Recompiles", ("graph", "function", "called from", "failed guard"), recompiles),
        Table(
            "Ran in eager",
            ("function", "reason"),
            [(f"{item.name} at {item.source}", item.reason) for item in explanation.uncompiled],
        ),
    ]
    return [table for table in tables if table.rows]


def _totals(explanation: Explanation) -> str:
    totals = [
        count(len(explanation.graphs), "graph"),
        count(len(explanation.graph_breaks), "graph break"),
        count(len(explanation.recompiles), "recompile"),
    ]
    return f"{', '.join(totals)}; {explanation.compile_seconds:.1f} s of compiling."


def break_and_recompile_lines(explanation: Explanation) -> list[str]:
    lines = []
    for item in explanation.graph_breaks:
        lines.append(f"Graph break at {item.source} in {item.function}: {item.reason}")
        lines += [f"  {item.explanation}"] if item.explanation else []
    for recompile in explanation.recompiles:
        caller = f", called from {recompile.called_from}" if recompile.called_from else ""
        lines += [
            f"Recompile {recompile.id} of {recompile.function} at {recompile.source}{caller}",
            f"  {recompile.reason}",
        ]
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


def _limit(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
