"""Scripts call higher-order operators as a person would. They are run here, in the test's own process."""

import runpy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support import higher_order as programs
from support.cases import case_of
from support.stand_in import StandIn
from torch_repro._case.trace import Trace
from torch_repro._failures.failure import Failure
from torch_repro._reduce.graph.names import with_short_names
from torch_repro._replay.filing import manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._report.standalone import scripts_for
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature, Toolchain

WRONG = Failure("accuracy", Signature("run"), gap=1.0)
FAULTY = {"python": "support.higher_order.wrong_inside"}


@pytest.fixture
def blobs(tmp_path):
    return Blobs((tmp_path / "storages",))


def scripts(case, trace):
    manifest = manifest_for(case, WRONG, ReplayOptions(), Toolchain("2"), None)
    return list(scripts_for(with_short_names(case), trace, WRONG, manifest))


def status(tmp_path, script, *, compiling=True):
    (path := tmp_path / "standalone.py").write_text(script)
    torch.compiler.reset()
    try:
        with torch._dynamo.config.patch(disable=not compiling):
            runpy.run_path(str(path))
    except SystemExit as exit:
        return exit.code
    return 0


@pytest.mark.parametrize(
    ("program", "inputs", "spelling"),
    [
        (programs.nested_checkpoints, (2, True), ["use_reentrant=True", "use_reentrant=False"]),
        (programs.selective_checkpoint, (2, True), ["context_fn=functools.partial("]),
        (programs.custom_function, (2, True), ["(torch.autograd.Function):", "ctx.mark_non_differentiable("]),
        (programs.branches, (3,), ["torch.cond("]),
        (programs.loop, (2,), ["torch.while_loop("]),
        (programs.scan, (2,), [".scan("]),
        (programs.attention, (2,), ["score_mod=functools.partial(score_mod, "]),
    ],
)
def test_the_first_script_uses_the_public_api_and_shows_the_bug(tmp_path, blobs, program, inputs, spelling):
    case = programs.traced(program, programs.vectors(*inputs), blobs).with_state(backend=FAULTY)
    first, *later = scripts(case, Trace())
    assert [text for text in spelling if text not in first] == []
    assert "torch.ops.higher_order" not in first
    assert "block_mask" not in first
    assert "torch.ops.higher_order" in later[-1]
    assert (status(tmp_path, first), status(tmp_path, first, compiling=False)) == (10, 0)


def test_a_block_mask_is_built_from_its_function_and_else_from_its_tensors(tmp_path, blobs):
    program = programs.masked_attention(programs.causal_mask())
    case = programs.traced(program, programs.vectors(1), blobs).with_state(backend=FAULTY)
    plain, exact = scripts(case, Trace())[:2]
    assert "create_block_mask(mask_mod, None, None, " in plain
    assert "int32" not in plain
    assert "BlockMask.from_kv_blocks(" in exact
    for script in (plain, exact):
        assert (status(tmp_path, script), status(tmp_path, script, compiling=False)) == (10, 0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_batch_norm_and_dropout_in_a_checkpoint_are_no_failure(tmp_path, blobs, reentrant):
    def block(x, mean, variance):
        normal = torch.nn.functional.batch_norm(x.view(3, 2), mean[:2], variance[:2], training=True)
        return torch.nn.functional.dropout(normal.sin(), 0.5)

    def program(*tensors):
        return checkpoint(block, *tensors, use_reentrant=reentrant, preserve_rng_state=False)

    case = programs.traced(program, [*programs.vectors(1, True), *programs.vectors(2)], blobs)
    case = case.with_state(backend="aot_eager")
    for script in scripts(case, StandIn(blobs, bool).trace(with_short_names(case)))[:2]:
        assert status(tmp_path, script) == 0


def test_a_call_whose_layout_is_not_known_keeps_its_spelling():
    case = case_of("""
        def subgraph_forward(ctx, t):
            a = t.sin()
            return (a, [])

        def subgraph_backward(ctx, g):
            return (g,)

        def graph(x):
            y = torch.ops.higher_order.autograd_function_apply(subgraph_forward, subgraph_backward, x)
            return (y,)

        def inputs(make):
            return [make.randn((3,))]
    """)
    first = scripts(case, Trace())[0]
    assert "autograd_function_apply(subgraph_0, subgraph_1, x)" in first
    assert "def subgraph_0(" in first
