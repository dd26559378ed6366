import argparse
import collections
import dataclasses

from torch_repro._capture.explanation import Explanation, Graph
from torch_repro._cli.commands.capture import command_of
from torch_repro._cli.terminal import Outcome, count
from torch_repro._errors import Exit

HELP = "run a program unedited, and list its graphs, graph breaks and recompiles"

_SHOWN_OPERATIONS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_limits(parser)
    parser.add_argument("--verbose", action="store_true", help="list every operation and guard")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- python PROGRAM ARGS...")


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-graph-breaks", type=_limit, metavar="N", help="exit with 10 if there are more")
    parser.add_argument("--max-recompiles", type=_limit, metavar="N", help="exit with 10 if there are more")


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.explain import explain

    explanation, status = explain(command_of(args))
    passed = explanation.passed_limits(args.max_graph_breaks, args.max_recompiles)
    lines = [describe(explanation, verbose=args.verbose), *passed]
    if status:
        lines.append(f"The program exited with {status}.")
    elif passed:
        status = Exit.FAILED
    elif not explanation.frames and (args.max_graph_breaks, args.max_recompiles) != (None, None):
        # A gate that saw nothing has not passed.
        status = Exit.UNJUDGED
    return Outcome(status, "\n".join(lines), {**dataclasses.asdict(explanation), "passed_limits": passed})


def describe(explanation: Explanation, *, verbose: bool = False) -> str:
    if not explanation.frames:
        return "Nothing was compiled."
    several = len({graph.process for graph in explanation.graphs}) > 1
    lines = [line for graph in explanation.graphs for line in _graph_lines(graph, several, verbose)]
    lines += break_and_recompile_lines(explanation)
    totals = [
        count(len(explanation.graphs), "graph"),
        count(len(explanation.graph_breaks), "graph break"),
        count(len(explanation.recompiles), "recompile"),
    ]
    return "\n".join([*lines, f"{', '.join(totals)}; {explanation.compile_seconds:.1f} s of compiling."])


def break_and_recompile_lines(explanation: Explanation) -> list[str]:
    lines = []
    for item in explanation.graph_breaks:
        lines.append(f"Graph break at {item.source} in {item.function}: {item.reason}")
        lines += [f"  {item.explanation}"] if item.explanation else []
    for again in explanation.recompiles:
        caller = f", called from {again.called_from}" if again.called_from else ""
        lines += [f"Recompile {again.id} of {again.function} at {again.source}{caller}", f"  {again.reason}"]
    return lines


def _graph_lines(graph: Graph, several: bool, verbose: bool) -> list[str]:
    process = f" in process {graph.process}" * several
    backward = f" and {graph.backward_compile_seconds:.1f} s backward" * bool(graph.backward_compile_seconds)
    head = (
        f"Graph {graph.id}{process}: {graph.function} at {graph.source}, {count(len(graph.ops), 'operation')}, "
        f"{count(len(graph.guards), 'guard')}, {graph.compile_seconds:.1f} s{backward}"
    )
    if verbose:
        ops = [f"  {op['op']}  {op['source']}  {op['module']}".rstrip() for op in graph.ops]
        return [head, *ops, *(f"  guard: {guard}" for guard in graph.guards)]
    counts = collections.Counter(op["op"] for op in graph.ops)
    shown = [f"{op} x{number}" if number > 1 else op for op, number in counts.most_common(_SHOWN_OPERATIONS)]
    return [head, f"  {', '.join(shown)}{', ...' * (len(counts) > _SHOWN_OPERATIONS)}"]


def _limit(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
