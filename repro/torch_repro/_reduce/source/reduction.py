"""Runs a whole minification of a case of the stage `source`."""

import contextlib
import json
import warnings
from collections.abc import Callable
from dataclasses import replace

from torch_repro._failures.failure import Failure
from torch_repro._reduce.source import passes
from torch_repro._reduce.source.oracle import SourceOracle
from torch_repro._reduce.source.order import complexity
from torch_repro._reduce.source.view import SourceView
from torch_repro._search.domain import Domain, SearchStopped
from torch_repro._search.problem import ReductionProblem, require_reproduced
from torch_repro._search.search import Search
from torch_repro._source import syntax
from torch_repro._source.case import SourceCase, makes_calls
from torch_repro._store import schema

SourceProblem = ReductionProblem[SourceCase, SourceView]


def source_domain(oracle: SourceOracle, *, writes_values: bool = True) -> Domain[SourceCase, SourceView]:
    """Without `writes_values`, no pass copies a value of the user's into the code."""
    return Domain(
        oracle=oracle,
        complexity=complexity,
        is_valid=is_a_repro,
        text_of=_text_of,
        view_of=lambda case: SourceView(case, oracle),
        opening_passes=passes.OPENING,
        repeated_passes=[
            item for item in passes.REPEATED if writes_values or item not in passes.WRITING_VALUES
        ],
    )


def is_a_repro(case: SourceCase) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(case.text, "repro.py", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    return makes_calls(case)


def _text_of(case: SourceCase) -> str:
    return json.dumps([syntax.unparse(case.tree, origins=False), schema.to_plain(case.state)], sort_keys=True)


def wherever_it_shows(failure: Failure) -> Failure:
    """A wrong result is known by the object that differs, and a smaller case has other objects."""
    return replace(failure, signature=replace(failure.signature, causes=()))


def reduce_source(
    problem: SourceProblem, case: SourceCase, expected: Failure, report: Callable[[SourceCase, str], None]
) -> tuple[list[SourceCase], bool]:
    """Returns the cases that were accepted, the simplest last, and whether the search came to its end."""
    search = Search(problem, case, wherever_it_shows(expected), report)
    with contextlib.suppress(SearchStopped):
        require_reproduced(problem.verdict(case, expected))
        search.reduce()
        return search.history, True
    return search.history, False
