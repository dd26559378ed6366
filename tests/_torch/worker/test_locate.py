"""Where a wrong result is said to start, and when two of them are one bug."""

import functools
from dataclasses import replace

import pytest
import torch

from support.cases import case_of
from support.in_process import replays_here  # noqa: F401
from torch_repro._case.regions import Inlined
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.failure import Failure
from torch_repro._reduce.graph.domain import graph_domain
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._reduce.graph.reduction import reduce
from torch_repro._replay.options import ReplayOptions
from torch_repro._search.problem import ReductionProblem
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Cause, Signature
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.worker.effects import run_eager
from torch_repro._torch.worker.observe import observe
from torch_repro._torch.worker.tracer import trace
from torch_repro._workers.pool import Workers

pytestmark = pytest.mark.usefixtures("replays_here")

CHECKPOINT = "torch.ops.higher_order.tag_activation_checkpoint({}, x, use_reentrant=False)[0]"
FUNCTION = (
    "torch.ops.higher_order.autograd_function_apply("
    "subgraph_forward, {}, x, non_differentiable_idx=[], saved_for_backward_idx=[])[0]"
)
CALLS = {
    "checkpoint": CHECKPOINT.format("subgraph_body"),
    "nested checkpoints": CHECKPOINT.format("subgraph_outer"),
    "repeated region": 'torch.ops.higher_order.invoke_subgraph(subgraph_body, "body", x)[0]',
    "branch": "torch.ops.higher_order.cond(x.abs().sum() > 0, subgraph_body, subgraph_other, (x,))[0]",
    "backward of a Function": FUNCTION.format("subgraph_body"),
}


def chain(*ops, line=1, function="step", module=""):
    comment = f"({function})" + f" in {module}" * bool(module)
    return "".join(f"    x = x.{op}()  # model.py:{line + n} {comment}\n" for n, op in enumerate(ops))


def program(body, backend, subgraphs=""):
    text = f"""
import support.miscompiling
{subgraphs}
def graph(x):
{body}    return (x,)

def inputs(make):
    return [make.randn((4, 4), requires_grad=True)]
"""
    return case_of(text, backend={"python": f"support.miscompiling.{backend}"}, backward=True)


def calling(call, backend="relu"):
    subgraphs = f"""
def subgraph_body(x):
{chain("tanh", "neg", "relu", "exp", line=20, function="body")}    return (x,)

def subgraph_other(x):
    return (x.neg(),)

def subgraph_forward(x):
    return ((x.neg(),), ())

def subgraph_outer(x):
    x = x.abs()
    return ({CALLS["checkpoint"]},)
"""
    return program(f"{chain('sin')}    x = {call}  # model.py:9 (step)\n", backend, subgraphs)


def failure_in(case):
    # Called without AOTAutograd, as these backends call it, a repeated region has no backward pass.
    case = case.with_state(backward=all(node.op != "invoke_subgraph" for node in case.graph.nodes))
    return observe(SerializedCase.of(case, Blobs(())), ReplayOptions()).failure


def causes_in(case):
    return [(cause.ops, cause.sources) for cause in failure_in(case).signature.causes]


@pytest.mark.parametrize("call", CALLS)
def test_a_cause_is_located_inside_a_subgraph(call):
    assert causes_in(calling(CALLS[call])) == [(("relu",), ("model.py:22",))]


def test_a_cause_that_needs_its_checkpoint_is_located():
    assert causes_in(calling(CALLS["checkpoint"], "relu_in_subgraphs")) == [(("relu",), ("model.py:22",))]


def test_a_cause_of_two_operations_is_found_in_a_long_stretch():
    case = program(chain(*["tanh"] * 9, "sin", "cos", *["neg"] * 6), "cos_of_sin")
    assert causes_in(case) == [(("sin", "cos"), ("model.py:10", "model.py:11"))]


def test_two_bugs_in_one_stretch_are_two_causes():
    assert [ops for ops, _ in causes_in(program(chain("relu", "neg", "sin", "cos"), "both"))] == [
        ("relu",),
        ("sin", "cos"),
    ]


@functools.cache
def known():
    return failure_in(program(chain("neg", "relu", module="layers.0"), "both"))


@pytest.mark.parametrize(
    "edited",
    [
        chain("neg", "relu", line=40, module="layers.0"),
        chain("exp", "neg", "relu", "tanh", module="layers.0"),
        chain("neg", "relu", module="layers.7"),
    ],
    ids=["moved", "other neighbours", "another layer"],
)
def test_a_bug_stays_known_through_an_edit(edited):
    assert failure_in(program(edited, "both")).unknown_part([known()]) is None


@pytest.mark.parametrize(
    "edited",
    [
        chain("sin", "cos", module="layers.0"),
        chain("neg", "relu", function="other", module="layers.0"),
        chain("neg", "relu", module="head"),
    ],
    ids=["other operations", "another function", "another module"],
)
def test_another_bug_on_its_line_is_new(edited):
    failure = failure_in(program(edited, "both"))
    assert failure.unknown_part([known()]) == failure


def test_a_known_bug_does_not_hide_a_new_one_in_its_graph():
    new = failure_in(program(chain("neg", "relu", "sin", "cos", module="layers.0"), "both")).unknown_part(
        [known()]
    )
    assert [cause.ops for cause in new.signature.causes] == [("sin", "cos")]
    assert len(new.suspects) == 1


def test_an_unknown_place_matches_no_known_one():
    unknown = Failure("accuracy", Signature("run"))
    assert not unknown.is_same(known())
    assert not known().is_same(unknown)
    assert known().unknown_part([unknown]) == known()
    assert not known().recurs_in(unknown)


def test_a_format_1_cause_stays_known_and_hides_nothing_else():
    stretch = Cause(("neg", "relu"), ("model.py:1", "model.py:2"))
    stored = [Failure("accuracy", Signature("run", causes=(stretch,)))]
    assert known().unknown_part(stored) is None
    assert (
        failure_in(program(chain("neg", "relu", line=40, module="layers.0"), "both")).unknown_part(stored)
        is None
    )
    assert failure_in(program(chain("sin", "cos", module="layers.0"), "both")).unknown_part(stored)
    assert failure_in(program(chain("exp", "relu", line=40), "both")).unknown_part(stored)


@pytest.mark.parametrize("call", ["checkpoint", "nested checkpoints", "repeated region"])
def test_regions_can_be_inlined_and_restored(call):
    case = calling(CALLS[call])
    inlined = Inlined.of(case)
    restored = inlined.restored(inlined.case)
    assert not inlined.case.subgraphs
    assert restored.op_count == case.op_count - sum(
        len(case.subgraphs[name].nodes) for name in ("subgraph_other", "subgraph_forward")
    ) - (2 if call != "nested checkpoints" else 0)
    runs = [list(run_eager(Loaded(form, Blobs(()))).values()) for form in (case, inlined.case, restored)]
    torch.testing.assert_close(runs[1:], [runs[0]] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("backend", "ops"), [("relu", ["relu"]), ("relu_in_subgraphs", ["relu", "tag_activation_checkpoint"])]
)
def test_a_reduction_keeps_a_checkpoint_only_if_the_bug_needs_it(tmp_path, backend, ops):
    case = calling(CALLS["checkpoint"], backend)
    case, failure = SerializedCase.of(case, Blobs(())).case(), failure_in(case)
    oracle = WorkerOracle(Workers(), Blobs((tmp_path,)), replace(ReplayOptions(), locate=False), {}, bool)
    history = reduce(
        ReductionProblem(graph_domain(oracle)), case, failure, trusted=True, report=lambda *_: None
    ).history
    first, last = (
        [n.op for f in form.functions for n in f.nodes if n.op != "getitem"]
        for form in history[1 :: len(history) - 2]
    )
    assert first == last == ops


def test_a_graph_that_takes_gradients_itself_can_be_traced(tmp_path):
    case = program("    x = torch.autograd.grad(x.sin().sum(), x)[0]\n", "relu")
    loaded = Loaded(case, Blobs((tmp_path,)))
    values = trace(loaded)
    last = case.graph.result[0].name
    (stored,) = values.bytes_before(values.values[last].memory, len(case.graph.nodes)).pieces
    assert loaded.blobs.path(stored).read_bytes() == loaded.inputs()["arg"].detach().cos().numpy().tobytes()


def test_a_checkpoint_around_a_branch_reaches_the_backend():
    case = calling(CHECKPOINT.format("subgraph_outer"))
    branching = calling(CALLS["branch"]).graph
    case = case.with_function(replace(branching, name="subgraph_outer"))
    assert observe(SerializedCase.of(case, Blobs(())), ReplayOptions()).outcome in ("passed", "failed")


@pytest.mark.parametrize(
    ("write", "outcome"),
    [
        ("torch.nn.functional.batch_norm(x, state, state + 2, training=True)", "passed"),
        ("x + state.neg_()", "invalid"),
    ],
)
def test_a_checkpoint_that_writes_is_judged_as_eager_runs_it(write, outcome):
    text = f"""
        import support.miscompiling
        def subgraph_body(x, state):
            return (({write}).sin(),)
        def graph(x, state):
            return (torch.ops.higher_order.tag_activation_checkpoint(subgraph_body, x, state)[0],)
        def inputs(make):
            return [make.randn((4, 4), requires_grad=True), make.ones((4,))]
    """
    case = case_of(text, backend={"python": "support.miscompiling.recomputing"}, backward=True)
    assert observe(SerializedCase.of(case, Blobs(())), ReplayOptions()).outcome == outcome
