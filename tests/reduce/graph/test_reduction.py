"""The search over graphs, with a rule in the place of the compiler."""

import itertools
import math
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.cases import case_of
from support.stand_in import BUG, StandIn
from torch_repro._case.cut import cut
from torch_repro._case.inputs import Stored, ViewOf
from torch_repro._case.printer import print_case, print_function
from torch_repro._case.settings import needs_of
from torch_repro._errors import DoesNotFail
from torch_repro._reduce.graph import passes
from torch_repro._reduce.graph.domain import graph_domain
from torch_repro._reduce.graph.names import with_short_names
from torch_repro._reduce.graph.order import complexity
from torch_repro._reduce.graph.passes.suspects import focus_on
from torch_repro._reduce.graph.reduction import reduce
from torch_repro._search.journal import Journal
from torch_repro._search.problem import ReductionProblem
from torch_repro._search.search import Search
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.worker.effects import run_eager

FORMS = (
    "{}.tanh()",
    "{}.abs()",
    "{} + {}",
    "{} * {}",
    "{} @ {}.t().contiguous()",
    "{}.softmax(-1)",
    "{}.reshape(2, 8).reshape(4, 4)",
    "{}.clone().mul_(2)",
    "torch.cat([{}, {}])[:4]",
    "{}.sort(1)[0]",
)


def text_of(
    lines, inputs="x = make.randn((4, 4), seed=1)\n    y = make.randn((4, 4), seed=2)", params="x, y"
):
    body = "\n    ".join(lines)
    return f"def graph({params}):\n    {body}\n\ndef inputs(make):\n    {inputs}\n    return [{params}]\n"


@st.composite
def graphs(draw):
    """With a `sin` that a later `cos` depends on, near or far."""
    forms = draw(st.lists(st.sampled_from(FORMS), min_size=2, max_size=10))
    first, second = sorted(draw(st.lists(st.integers(0, len(forms)), min_size=2, max_size=2)))
    forms = [*forms[:first], "{}.sin()", *forms[first:second], "{}.cos()", *forms[second:]]
    names, lines = ["x", "y"], []
    for form in forms:
        lines.append(f"v{len(lines)} = " + form.format(names[-1], draw(st.sampled_from(names))))
        names.append(f"v{len(lines) - 1}")
    return case_of(text_of([*lines, f"return ({names[-1]},)"]))


def ops(case):
    return [node.op for function in case.functions for node in function.nodes]


def ops_but_sorts(case):
    """An operation that gives a tuple cannot be bypassed, so it stays where the bug needs the chain through it."""
    return [op for op in ops(case) if op not in ("sort", "getitem")]


def has_both(case):
    return {"sin", "cos"} <= set(ops(case))


def cos_depends_on_sin(case):
    tainted = set()
    for node in case.graph.nodes:
        if node.op == "cos" and tainted & set(node.operands):
            return True
        if node.op == "sin" or tainted & set(node.operands):
            tainted.add(node.name)
    return False


@pytest.fixture(scope="module")
def blobs():
    with tempfile.TemporaryDirectory() as directory:
        yield Blobs((Path(directory),))


def reduced(blobs, case, rule, width=1, **options):
    problem = ReductionProblem(graph_domain(StandIn(blobs, rule, width)), **options)
    return problem, reduce(problem, case, BUG, trusted=False, report=lambda *_: None)


def smallest(blobs, case, rule):
    return with_short_names(reduced(blobs, case, rule)[1].history[-1])


@settings(max_examples=15)
@given(graphs(), st.sampled_from([has_both, cos_depends_on_sin]))
def test_only_the_two_operations_that_matter_are_left(blobs, case, rule):
    _, reduction = reduced(blobs, case, rule)
    result = reduction.history[-1]
    assert reduction.complete
    assert (ops(result) if rule is has_both else ops_but_sorts(result)) == ["sin", "cos"]
    assert rule(result)
    assert {math.prod(tensor.shape) for tensor in result.tensors.values()} == {1}
    assert not result.blobs
    assert all(
        complexity(later) < complexity(earlier) for earlier, later in itertools.pairwise(reduction.history)
    )


@settings(max_examples=15)
@given(graphs(), st.randoms(use_true_random=False))
def test_every_cut_runs_and_computes_what_the_whole_graph_did(blobs, case, rng):
    values = StandIn(blobs, bool).trace(case)
    names = [node.name for node in case.graph.nodes]
    # The last two may be a `sort` and the pick of its values.
    kept = {name for name in names if rng.random() < 0.5} | set(names[-2:])
    part = cut(case, values, kept)
    assert {node.name for node in part.graph.nodes} >= set(names[-2:])

    def last_value(graph):
        effects = run_eager(Loaded(graph, blobs))
        (value,) = (value for key, value in effects.items() if (key.what, key.name) == ("output", names[-1]))
        return value

    assert torch.equal(last_value(part), last_value(case))


@settings(max_examples=8)
@given(graphs())
def test_every_proposal_is_whole_and_those_that_remove_operations_run(blobs, case):
    oracle = StandIn(blobs, bool)
    view = Search(ReductionProblem(graph_domain(oracle)), case, BUG, print).view
    for proposer in (*passes.OPENING, *passes.REPEATED):
        oracle.invalid.clear()
        for proposal in proposer(view):
            if proposal.case.graph.nodes:
                oracle.ask(proposal.case)
        if proposer.__name__ in ("remove_chunks", "remove_operations", "bypass_chunks", "drop_outputs"):
            assert not oracle.invalid
    assert oracle.asked


@settings(max_examples=5)
@given(graphs())
def test_the_number_of_workers_changes_nothing(blobs, case):
    runs = [reduced(blobs, case, cos_depends_on_sin, width) for width in (1, 2, 5)]
    assert len({(problem.queries, print_case(reduction.history[-1])) for problem, reduction in runs}) == 1
    assert ops_but_sorts(runs[0][1].history[-1]) == ["sin", "cos"]


def chain(length, special):
    lines = [f"v{n} = {f'v{n - 1}' if n else 'x'}.{special.get(n, 'tanh')}()" for n in range(length)]
    return case_of(text_of([*lines, f"return (v{length - 1},)"]))


def test_short_runs_over_one_journal_end_where_a_long_one_does(blobs):
    case, journal = chain(30, {3: "sin", 25: "cos"}), Journal()
    whole, expected = reduced(blobs, case, cos_depends_on_sin)
    for rounds in itertools.count(1):  # noqa: B007
        problem, reduction = reduced(blobs, case, cos_depends_on_sin, journal=journal, max_queries=4)
        if reduction.complete:
            break
    assert rounds > 3
    assert ops(reduction.history[-1]) == ["sin", "cos"]
    assert (problem.queries, reduction.history) == (whole.queries, expected.history)


def test_verdicts_grow_with_the_logarithm_of_the_graph(blobs):
    runs = [reduced(blobs, chain(n, {n // 3: "sin"}), lambda c: "sin" in ops(c)) for n in (32, 320)]
    assert [ops(reduction.history[-1]) for _, reduction in runs] == [["sin"], ["sin"]]
    (small, _), (large, _) = runs
    assert large.queries <= 2 * small.queries


def test_large_tensors_shrink_before_the_graph_does(blobs):
    large = chain(8, {5: "sin"})
    large = large.with_inputs({"x": replace(large.inputs["x"], shape=(2048, 1024))})
    problem, reduction = reduced(blobs, large, lambda c: "sin" in ops(c))
    assert ops(reduction.history[-1]) == ["sin"]
    assert [case.tensor_bytes > 1 << 20 for case in problem.domain.oracle.asked].count(True) == 1


def test_what_seldom_matters_goes_in_one_verdict(blobs):
    case = chain(2, {1: "sin"}).with_state(threads=2, options={"max_autotune": True})
    case = cut(replace(case, imports=("json",)), StandIn(blobs, bool).trace(case), {"v1"})
    assert case.blobs
    before, tidied = reduced(blobs, case, lambda c: c.state.options != {})[1].history[:2]
    assert (before, tidied.imports, needs_of(tidied.state)) == (case, (), ["max_autotune=True"])
    assert not tidied.blobs


def test_a_flaky_failure_is_not_taken_for_a_pass(blobs):
    rng = random.Random(1)
    problem, reduction = reduced(
        blobs, chain(16, {5: "sin"}), lambda c: "sin" in ops(c) and rng.random() < 0.5
    )
    assert ops(reduction.history[-1]) == ["sin"]
    assert problem.attempts > 1


def test_the_search_does_not_slide_to_another_bug_and_keeps_it(blobs):
    other = replace(BUG, signature=Signature("compile", "Other"))

    def rule(case):
        return has_both(case) or ("cos" in ops(case) and other)

    _, reduction = reduced(blobs, chain(8, {1: "sin", 6: "cos"}), rule)
    assert ops(reduction.history[-1]) == ["sin", "cos"]
    assert [(failure, ops(case)) for failure, case in reduction.others] == [(other, ["cos"])]


def test_a_case_that_passes_is_refused(blobs):
    with pytest.raises(DoesNotFail, match="no longer fails"):
        reduced(blobs, chain(2, {}), has_both)


def test_sizes_shrink_with_their_arguments_as_far_as_the_bug_allows(blobs):
    text = text_of(
        ["v = x.reshape(6, 40)", "w = v @ y", "return (w,)"],
        "x = make.randn((2, 3, 40), seed=1)\n    y = make.randn((40, 12), seed=2)",
    )

    def rule(case):
        return ops(case) == ["reshape", "matmul"] and any(
            max(t.shape, default=0) >= 7 for t in case.tensors.values()
        )

    result = smallest(blobs, case_of(text), rule)
    assert rule(result)
    # Sizes are halved, so they end below twice what the bug needs.
    assert 7 <= max(size for tensor in result.tensors.values() for size in tensor.shape) < 14
    assert result.tensor_bytes < 4 * (14 + 14)


def test_only_the_settings_and_layout_that_matter_are_left(blobs):
    inputs = "x = make.randn((4, 4), seed=1, stride=(1, 4), dtype=torch.float64, requires_grad=True)"
    state = {
        "options": {"a": 1, "b": 2},
        "threads": 7,
        "grad_mode": "no_grad",
        "flags": {"deterministic": True},
    }
    case = case_of(text_of(["v = x.sin()", "return (v,)"], inputs, "x"), **state)
    result = smallest(blobs, case, lambda c: "b" in c.state.options and c.tensors["x"].dtype == "float64")
    assert needs_of(result.state) == ["b=2"]
    assert "x = make.randn((), seed=1, dtype=torch.float64)" in print_case(result)


def test_a_value_that_matters_becomes_a_literal(blobs):
    data = torch.arange(100.0)
    data[83] = -7.5
    digest = blobs.put(data.numpy().tobytes())
    inputs = f'buf = make.storage("{digest}", nbytes=400)\n    x = make.tensor(buf, (100,))'
    case = case_of(text_of(["v = x.sin()", "return (v,)"], inputs, "x"))
    assert isinstance(case.tensors["x"].data, Stored)
    result = smallest(blobs, case, lambda c: bool((Loaded(c, blobs).inputs()["x"] == -7.5).any()))
    assert not result.blobs
    assert ops(result) == ["sin"]
    assert Loaded(result, blobs).inputs()["x"].flatten().tolist() == [-7.5]


def test_an_operator_is_replaced_by_its_body(blobs):
    case = case_of("""
        def subgraph_yes(t):
            a = t.tanh()
            b = a.sin()
            return (b,)

        def subgraph_no(t):
            c = t.abs()
            return (c,)

        def graph(flag, x):
            both = torch.ops.higher_order.cond(flag, subgraph_yes, subgraph_no, (x,))
            first = both[0]
            return (first,)

        def inputs(make):
            flag = make.full((), True, dtype=torch.bool)
            x = make.randn((3,), seed=1)
            return [flag, x]
    """)
    result = smallest(blobs, case, lambda c: "sin" in ops(c))
    assert print_function(result.graph) == "def graph(x):\n    sin = x.sin()\n    return (sin,)"
    assert not result.subgraphs


def test_the_smallest_part_of_a_suspect_kernel_is_tried_first(blobs):
    files = ["a.py"] * 3 + ["b.py"] + ["c.py"] * 12
    lines = [
        f"v{n + 1} = v{n}.{'sin' if file == 'b.py' else 'abs'}()  # {file}:1" for n, file in enumerate(files)
    ]
    case = case_of(text_of([*lines, "return (v16,)"], "v0 = make.randn((2,))", "v0"))
    problem = ReductionProblem(graph_domain(StandIn(blobs, lambda c: "sin" in ops(c))))
    search = Search(problem, case, BUG, lambda case, how: None)
    assert search.try_once(focus_on([f"v{n}" for n in range(1, 8)]))
    assert (ops(search.best), problem.queries) == (["sin"], 1)


def test_a_part_with_an_operation_that_the_graph_has_nowhere_else_is_tried_before_a_smaller_one(blobs):
    calls = (
        [("abs", "a.py")] * 3 + [("abs", "b.py"), ("sin", "c.py"), ("abs", "c.py")] + [("abs", "d.py")] * 10
    )
    lines = [f"v{n + 1} = v{n}.{op}()  # {file}:1" for n, (op, file) in enumerate(calls)]
    case = case_of(text_of([*lines, "return (v16,)"], "v0 = make.randn((2,))", "v0"))
    problem = ReductionProblem(graph_domain(StandIn(blobs, lambda c: "sin" in ops(c))))
    search = Search(problem, case, BUG, lambda case, how: None)
    assert search.try_once(focus_on([f"v{n}" for n in range(1, 7)]))
    assert (ops(search.best), problem.queries) == (["sin", "abs"], 1)


@pytest.mark.parametrize(("least_bytes", "trials"), [(0, 1), (64 * 64 * 4, 2)])
def test_a_lone_suspect_is_first_tried_tiny_and_then_as_it_was(blobs, least_bytes, trials):
    lines = ["a = x.abs()", "b = a.sin()", "c = b.abs()", "return (c,)"]
    case = case_of(text_of(lines, "x = make.randn((64, 64))", "x"))
    rule = StandIn(blobs, lambda c: "sin" in ops(c) and c.tensor_bytes >= least_bytes)
    search = Search(problem := ReductionProblem(graph_domain(rule)), case, BUG, lambda case, how: None)
    assert search.try_once(focus_on(["b"]))
    assert (ops(search.best), problem.queries) == (["sin"], trials)
    assert (search.best.tensor_bytes < 64 * 4) == (not least_bytes)


def test_a_base_is_not_shrunk_from_under_its_view(blobs):
    inputs = "x = make.randn((8,))\n    y = make.view(x, (2,), offset=3)"
    case = case_of(text_of(["v = x.sum() + y", "return (v,)"], inputs))
    result = smallest(blobs, case, lambda c: any(isinstance(t.data, ViewOf) for t in c.tensors.values()))
    assert [tensor.shape for tensor in result.tensors.values()] == [(4,), (), ()]


def test_dynamic_sizes_become_static(blobs):
    inputs = "n = make.symbol(9)\n    x = make.randn((n, 2), seed=1)"
    result = smallest(
        blobs, case_of(text_of(["v = x.sin()", "return (v,)"], inputs, "n, x")), lambda c: "sin" in ops(c)
    )
    assert (ops(result), result.graph.params, result.symbols, result.tensor_bytes) == (["sin"], ("x",), {}, 4)


def test_calls_that_enter_and_leave_a_mode_go_together(blobs):
    enter, leave = "torch.autocast_increment_nesting()", "torch.autocast_decrement_nesting()"
    case = case_of(text_of([enter, "v = x.sin()", leave, "return (v,)"], "x = make.randn((2,))", "x"))
    assert ops(smallest(blobs, case, lambda c: "sin" in ops(c) and c.op_count % 2 == 1)) == ["sin"]
