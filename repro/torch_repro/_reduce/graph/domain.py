"""Graphs as a domain of the search."""

import json

from torch_repro._case.case import Case
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._errors import ReproError
from torch_repro._reduce.graph import passes
from torch_repro._reduce.graph.oracle import GraphOracle
from torch_repro._reduce.graph.order import complexity
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.domain import Domain
from torch_repro._search.problem import ReductionProblem
from torch_repro._store import schema

GraphProblem = ReductionProblem[Case, GraphView]


def graph_domain(oracle: GraphOracle, *, for_cost: bool = False) -> Domain[Case, GraphView]:
    return Domain(
        oracle=oracle,
        complexity=complexity,
        is_valid=_is_a_repro,
        text_of=_text_of,
        view_of=lambda case: GraphView(case, oracle),
        opening_passes=passes.OPENING_FOR_COSTS if for_cost else passes.OPENING,
        repeated_passes=passes.REPEATED_FOR_COSTS if for_cost else passes.REPEATED,
    )


def _is_a_repro(case: Case) -> bool:
    """Whether the case parses back and has an operation. An edit may leave none, or a view that outgrows its base."""
    try:
        return bool(parse_case(print_case(case)).graph.nodes)
    except ReproError:
        return False


def _text_of(case: Case) -> str:
    return json.dumps([print_case(case), case.stage, schema.to_plain(case.state)], sort_keys=True)
