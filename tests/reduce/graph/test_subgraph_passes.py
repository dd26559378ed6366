"""The passes over subgraphs, on graphs that Dynamo has traced, with a rule in the place of the compiler."""

import pytest
import torch

from support import higher_order as programs
from support.cases import case_of
from support.stand_in import BUG, StandIn
from torch_repro._case.printer import print_function
from torch_repro._reduce.graph.domain import graph_domain
from torch_repro._reduce.graph.names import with_short_names
from torch_repro._reduce.graph.order import complexity
from torch_repro._reduce.graph.passes import rewiring, subgraphs
from torch_repro._search.problem import ReductionProblem
from torch_repro._search.search import Search
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.worker.effects import run_eager

# `spare` is not read, `b` feeds only the second result, and no caller picks that result.
BODY = """
def subgraph_{name}(spare, a, b):
    c = b.cos()
    d = c.exp()
    e = a.{op}()
    return (d, e)
"""
GRAPH = """
def graph(flag, x, y, z):
    w = z.tanh()
    first = torch.ops.higher_order.{call}
    picked = first[1]
    second = torch.ops.higher_order.{again}
    result = second[1]
    return (result,)

def inputs(make):
    flag = make.full((), True, dtype=torch.bool)
    x = make.randn((3,))
    y = make.randn((3,), seed=1)
    z = make.randn((3,), seed=2)
    return [flag, x, y, z]
"""


@pytest.fixture
def blobs(tmp_path):
    return Blobs((tmp_path,))


def view_of(case, blobs):
    return Search(ReductionProblem(graph_domain(StandIn(blobs, bool))), case, BUG, print).view


def boldest(proposer, case, blobs):
    proposed = next(proposer(view_of(case, blobs))).case
    assert complexity(proposed) < complexity(case)
    return proposed


def without_spares(case, blobs):
    return boldest(
        subgraphs.drop_subgraph_arguments, boldest(subgraphs.drop_subgraph_results, case, blobs), blobs
    )


def values(case, blobs):
    return [value for key, value in run_eager(Loaded(case, blobs)).items() if key.what == "output"]


def ops(function):
    return [node.op for node in function.nodes]


@pytest.mark.parametrize(
    "call",
    [
        "tag_activation_checkpoint(subgraph_one, {}, use_reentrant=False)",
        "wrap(subgraph_one, {})",
        "wrap_with_set_grad_enabled(False, subgraph_one, {})",
        'invoke_subgraph(subgraph_one, "one", {})',
        "cond(flag, subgraph_one, subgraph_two, ({},))",
    ],
)
def test_unused_results_and_arguments_go_at_every_call(blobs, call):
    bodies = BODY.format(name="one", op="sin") + BODY.format(name="two", op="abs") * ("two" in call)
    case = case_of(bodies + GRAPH.format(call=call.format("w, x, y"), again=call.format("x, picked, w")))
    smaller = without_spares(case, blobs)
    assert [(body.params, len(body.nodes)) for body in smaller.subgraphs.values()] == [(("a",), 1)] * len(
        case.subgraphs
    )
    assert print_function(smaller.graph).splitlines()[1:] == [
        f"    first = torch.ops.higher_order.{call.format('x')}",
        "    picked = first[0]",
        f"    second = torch.ops.higher_order.{call.format('picked')}",
        "    result = second[0]",
        "    return (result,)",
    ]


def test_an_operand_that_one_branch_reads_stays(blobs):
    case = programs.traced(programs.branches, programs.vectors(3), blobs)
    assert list(subgraphs.drop_subgraph_arguments(view_of(case, blobs))) == []
    smaller = boldest(subgraphs.drop_subgraph_results, case, blobs)
    assert [ops(body) for body in smaller.subgraphs.values()] == [["relu", "add"], ["sub"]]
    torch.testing.assert_close(values(smaller, blobs), values(case, blobs))


def test_a_function_s_forward_takes_its_place_with_gradients_on(blobs):
    case = programs.traced(programs.custom_function, programs.vectors(2, True), blobs)
    inlined = boldest(subgraphs.inline_subgraphs, case, blobs)
    assert (ops(inlined.graph), inlined.subgraphs) == (["mul", "gt", "sin", "mul"], {})
    torch.testing.assert_close(values(inlined, blobs), values(case, blobs))
    assert len(run_eager(Loaded(inlined, blobs))) == len(run_eager(Loaded(case, blobs)))


def test_a_function_shrinks_to_the_operation_in_its_backward(blobs):
    def rule(case):
        return case.state.backward and any("relu" in ops(body) for body in case.subgraphs.values())

    case = programs.traced(programs.custom_function, programs.vectors(2, True), blobs)
    search = Search(ReductionProblem(graph_domain(StandIn(blobs, rule))), case, BUG, lambda *_: None)
    search.reduce()
    result = with_short_names(search.best)
    forward, backward = result.subgraphs.values()
    assert (len(forward.params), ops(forward), [len(part) for part in forward.result]) == (1, [], [1, 0])
    assert (len(backward.params), ops(backward), len(backward.result)) == (1, ["relu"], 1)


def test_attention_loses_its_mask_and_the_buffers_that_it_no_longer_reads(blobs):
    case = programs.traced(programs.attention, programs.vectors(2), blobs)
    unmasked = boldest(subgraphs.drop_block_masks, case, blobs)
    assert ops(unmasked.graph) == ["view", "flex_attention", "getitem"]
    torch.testing.assert_close(values(unmasked, blobs), values(case, blobs))
    assert list(rewiring.shorten_lists(view_of(unmasked, blobs))) == []
    shorter = (proposal.case for proposal in subgraphs.shrink_subgraphs(view_of(unmasked, blobs)))
    no_bias = next(c for c in shorter if ["relu"] in map(ops, c.subgraphs.values()))
    result = boldest(subgraphs.drop_subgraph_arguments, no_bias, blobs)
    assert (result.graph.nodes[1].args[7], len(result.tensors)) == ((), len(no_bias.tensors) - 1)
    assert values(result, blobs)[0].shape == (1, 1, 3, 2)


def test_a_step_is_not_shrunk_until_it_aliases_which_torch_would_rightly_refuse(blobs):
    case = case_of("""
        def subgraph_step(carry, item):
            add = carry + item
            tanh = add.tanh()
            flat = tanh.view(-1)
            clone = flat.clone()
            return [flat, clone]

        def graph(x, y):
            both = torch.ops.higher_order.scan(subgraph_step, [x], [y], [])
            stacked = both[1]
            return (stacked,)

        def inputs(make):
            return [make.randn((2,)), make.randn((3, 2))]
    """)
    search = Search(
        ReductionProblem(graph_domain(StandIn(blobs, lambda c: bool(c.subgraphs)))),
        case,
        BUG,
        lambda *_: None,
    )
    search.reduce()
    (step,) = search.best.subgraphs.values()
    assert (ops(step)[1:], ops(step)[0] in ("add", "tanh")) == (["clone"], True)
    assert [result.name for result in step.result] == [node.name for node in step.nodes]


def test_a_body_never_returns_a_tuple_in_the_place_of_a_tensor(blobs):
    case = case_of("""
        def subgraph_body(t):
            both = t.sort()
            values = both[0]
            return (values,)

        def graph(x):
            return (torch.ops.higher_order.wrap(subgraph_body, x)[0],)

        def inputs(make):
            return [make.randn((2,))]
    """)
    results = [
        p.case.subgraphs["subgraph_body"].result for p in subgraphs.shrink_subgraphs(view_of(case, blobs))
    ]
    assert [[item.name for item in result] for result in results] == [["values"]]
