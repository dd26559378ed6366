"""What is assumed of torch's private API. After an upgrade, these say which assumption broke."""

import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from support.cases import planted
from support.commands import python
from torch_repro._torch.compat import (
    backends,
    draws,
    errors,
    evidence,
    groups,
    hooks,
    parts,
    settings,
    subgraphs,
    switches,
    symbols,
    tensors,
    traced_functions,
)
from torch_repro._torch.compat.tracing import Tracing


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with settings.settings(settings.NO_GRAPH_CACHES):
        yield
    torch.compiler.reset()


class Watcher:
    def __init__(self):
        self.seen = []

    def dynamo_graph(self, module, examples, backend, fullgraph, compile):
        self.seen.append(("dynamo", backend.backend, backend.options, fullgraph))
        return compile()

    def aten_graph(self, module, examples, keywords, compile):
        self.seen.append(("aten", bool(keywords.get("is_backward"))))
        return compile(), lambda compiled, arguments: self.seen.append("run") or compiled()

    def backward_pass(self, roots, run):
        self.seen.append("backward")
        return run()

    def tracing_failed(self, tracer, error):
        self.seen.append(tracer)

    def export_failed(self, given, error):
        self.seen.append("torch.export")


def generate_code(function, *shapes):
    """As a replay does, with each node tagged, and with no C++ compiler."""
    module, world = torch.fx.symbolic_trace(function), Tracing()
    for node in module.graph.nodes:
        evidence.tag(node, node.name)
    examples = [torch.ones(shape) for shape in shapes]
    with pytest.raises(backends.StoppedBeforeBuild), backends.stopping_before_build():
        backends.compile_dynamo(backends.Backend("inductor"), module, examples, world)


def test_the_hooks_see_each_stage_in_order_and_come_off():
    watcher, x = Watcher(), torch.ones(2, 2, requires_grad=True)
    with hooks.watching(watcher):
        torch.compile(lambda x: x @ x.detach(), fullgraph=True, options={"max_fusion_size": 3})(
            x
        ).sum().backward()
    torch.compile(lambda x: x.t(), backend="eager")(x).sum().backward()
    dynamo = ("dynamo", "inductor", {"max_fusion_size": 3}, True)
    # Inductor runs backward passes of its own, to build its patterns.
    assert watcher.seen[0] == dynamo
    assert watcher.seen[-5:] == [("aten", False), "run", "backward", ("aten", True), "run"]


def test_an_error_in_tracing_is_told_from_one_in_the_backend():
    watcher = Watcher()
    with hooks.watching(watcher), pytest.raises(Exception, match="print") as tracing:
        torch.compile(lambda x: print(x), fullgraph=True)(torch.ones(2))
    assert watcher.seen == ["Dynamo"]
    assert not errors.came_from_compiling(tracing.value)
    assert errors.traced_stack(tracing.value)[-1].filename == __file__


def test_the_real_cause_is_inside_the_wrappers():
    with pytest.raises(Exception, match="compile error") as raised:
        torch.compile(lambda x: x.relu(), options=planted("compile_error"))(torch.ones(2))
    assert errors.came_from_compiling(raised.value)
    assert "error" in errors.compiler_output(errors.chain(raised.value)[-1])


def test_a_kernel_knows_the_nodes_that_it_came_from():
    kernels = []
    with evidence.watching_kernels(kernels.append):
        generate_code(lambda x: (x.sin().cos(),), 8)
    assert [(kernel.name, kernel.nodes) for kernel in kernels] == [("cpp_fused_cos_sin_0", ("cos", "sin"))]


def test_patterns_decompositions_and_lowerings_are_seen():
    seen = set()
    with parts.watching_parts(lambda layer, name, raised: seen.add((layer, name))):
        generate_code(lambda x: (torch.nn.functional.silu((x @ x + x).relu()),), (4, 4))
    wanted = {
        ("pattern", "post_grad.addmm"),
        ("decomposition", "aten.silu.default"),
        ("lowering", "aten.relu.default"),
    }
    assert seen >= wanted


def test_every_setting_that_is_named_exists():
    named = [*settings.NO_GRAPH_CACHES, *settings.EAGER_RANDOM, *(knob.name for knob in switches.KNOBS)]
    assert [name for name in named if not settings.knows_setting(name)] == []


def test_changed_settings_and_flags_are_found_and_put_back():
    changes = {"matmul_precision": "medium", "deterministic": "warn", "mkldnn.enabled": False}
    with settings.flags(changes), settings.settings({"inductor.cpp.simdlen": 1}):
        assert settings.changed_flags() == changes
        assert settings.changed_settings()["inductor.cpp.simdlen"] == 1
    assert settings.changed_flags() == {}
    assert "inductor.cpp.simdlen" not in settings.changed_settings()


def test_reading_a_symbol_does_not_pin_it():
    world = Tracing()
    size = world.declare("x", torch.ones(6, 3), ["dynamic", "static"]).shape[0]
    world.assume(size % 2 == 0)
    (facts,), guards = (
        part.values() if isinstance(part, dict) else part for part in symbols.facts_of([size])
    )
    assert (facts.hint, symbols.hint_of(size), len(guards)) == (6, 6, 1)
    assert isinstance(symbols.size_expression(size), str)


def test_views_and_writes_can_be_told():
    base = torch.zeros(4)
    view, before = base[1:], tensors.version(base)
    view.add_(1)
    assert tensors.base_of(view) is base
    assert tensors.storage_identity(view) == tensors.storage_identity(base)
    assert tensors.version(base) == before + 1


def test_importing_the_traced_patterns_leaves_inductors_tables_to_the_first_graph():
    program = """
import sys
from torch._inductor import pattern_matcher
from torch._inductor.fx_passes import joint_graph
from torch_repro._torch.compat import process

process.import_patterns()
assert any(".serialized_patterns._sfdp" in name for name in sys.modules)
assert not pattern_matcher._known_precompiled_patterns
joint_graph.lazy_init()
assert pattern_matcher._known_precompiled_patterns
"""
    done = python("-c", program)
    assert done.status == 0, done.stderr


def test_a_fork_that_dies_holds_no_lock_of_its_parents():
    program = """
import os, signal, torch
from torch_repro._torch.compat import process
process.import_compiler()
run = torch.fx.Interpreter(torch.fx.symbolic_trace(lambda x: x + 1)).run
run(1)
import tqdm
if not os.fork():
    tqdm.tqdm.get_lock().acquire()
    os._exit(0)
os.wait()
signal.alarm(60)
print(run(1))
"""
    assert python("-c", program).stdout == "2\n"


@pytest.mark.parametrize(
    "draw", [torch.rand_like, torch.randn_like, lambda x: torch.native_dropout(x, 0.5, True)[0]]
)
def test_random_numbers_can_be_made_independent_of_strides(draw):
    def both():
        plain = torch.ones(8, 8)
        return [torch.manual_seed(0) and draw(tensor) for tensor in (plain, plain.t())]

    with draws.in_logical_order("cpu"):
        plain, turned = both()
    assert torch.equal(plain, turned)
    assert turned.stride() == (1, 8)
    assert [torch.equal(plain, result) for result in both()] == [True, False]


def test_a_selective_checkpoint_keeps_its_policy_on_its_body():
    contexts, seen = functools.partial(create_selective_checkpoint_contexts, []), []

    def backend(graph, examples):
        seen.extend(
            subgraphs.noted_arguments("tag_activation_checkpoint", (), body) for body in graph.children()
        )
        return graph

    def step(x):
        return checkpoint(torch.sin, x, use_reentrant=False, context_fn=contexts)

    torch.compile(step, backend=backend)(torch.ones(2))
    assert [noted["context_fn"].func for noted in seen] == [create_selective_checkpoint_contexts]


def test_a_function_that_is_left_to_eager_is_seen():
    seen = []

    def breaks_in_a_loop(x):
        for _ in range(2):
            torch._dynamo.graph_break()
        return x + 1

    def breaks(x):
        torch._dynamo.graph_break()
        return x + 1

    with traced_functions.watching_fallbacks(lambda function, *why: seen.append(function.code.co_name)):
        torch.compile(breaks, backend="eager")(torch.ones(2))
        assert not seen
        torch.compile(breaks_in_a_loop, backend="eager")(torch.ones(2))
        torch.compile(lambda x: checkpoint(breaks, x, use_reentrant=False), backend="eager")(torch.ones(2))
    assert seen[:2] == ["breaks_in_a_loop", "breaks"]


def test_one_autograd_node_gives_a_compiled_graphs_gradients():
    x = torch.ones(2, requires_grad=True) * 2
    outputs = torch.compile(lambda x: (x.sin().cos(), x.exp()), backend="aot_eager")(x)
    assert hooks.nodes_that_feed_inputs(outputs, [x]) == [outputs[0].grad_fn]


def test_the_result_of_a_collective_is_seen_until_the_watch_ends():
    import torch.distributed._functional_collectives

    seen, tensor = [], torch.ones(2)
    with groups.watching_waits(seen.append):
        torch.ops._c10d_functional.wait_tensor(tensor)
    torch.ops._c10d_functional.wait_tensor(tensor)
    assert [item.data_ptr() for item in seen] == [tensor.data_ptr()]
