"""Code that switches off one part of the compiler. This module imports no torch.

The same text is run before a trial, shown to the user, and run by `capture --apply`. It needs only torch, and
works at the top of a program.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch_repro._torch.compat.spelling import CONFIG_MODULES, setting_path

# Each backend adds a layer to the one before. They are the steps of torch's `compiler_bisector`.
EAGER, AUTOGRAD, DECOMPOSING = "eager", "aot_eager", "aot_eager_decomp_partition"


class Knob(NamedTuple):
    """A setting that turns off an optimization. `device` is empty if it applies to all."""

    name: str
    value: Any
    layer: str
    part: str
    device: str = ""


# Within a layer, the narrowest comes first.
KNOBS = (
    Knob("inductor.cpp.enable_loop_tail_vec", False, "vectorization", "vectorization of loop tails", "cpu"),
    Knob("inductor.cpp.simdlen", 0, "vectorization", "vectorization of C++ kernels", "cpu"),
    Knob("inductor.epilogue_fusion", False, "fusion", "fusion of epilogues into templates"),
    Knob("inductor.max_fusion_size", 1, "fusion", "fusion of loops"),
    Knob("inductor.inplace_buffers", False, "memory", "computing in place"),
    Knob("inductor.allow_buffer_reuse", False, "memory", "reuse of buffers"),
    Knob("inductor.constant_and_index_propagation", False, "codegen", "propagation of constants and indices"),
    Knob("inductor.unroll_reductions_threshold", 1, "codegen", "unrolling of reductions"),
    Knob("inductor.split_reductions", False, "codegen", "splitting of reductions"),
    Knob("inductor.triton.persistent_reductions", False, "codegen", "persistent reductions", "cuda"),
    Knob("inductor.pick_loop_orders", False, "codegen", "reordering of loops"),
    Knob("inductor.cpp.threads", 1, "codegen", "parallel loops in C++ kernels", "cpu"),
    Knob("inductor.layout_optimization", False, "layout", "the choice of channels-last layouts"),
    Knob("inductor.comprehensive_padding", False, "layout", "padding of strides"),
    Knob("functorch.cse", False, "partitioner", "merging of common subexpressions"),
    Knob("inductor.pattern_matcher", False, "pattern", "the pattern matcher"),
)


class CostKnob(NamedTuple):
    """Settings that change a trade-off of the compiler's. `part` names the trade-off, and `title` the change."""

    part: str
    title: str
    settings: dict[str, Any]


COST_KNOBS = (
    CostKnob(
        "the inlining of cheap operations into their users",
        "Store intermediate values sooner, instead of computing them again",
        {"inductor.realize_opcount_threshold": 3},
    ),
    CostKnob(
        "the fusion of many reads into one kernel",
        "Fuse less, so that buffers are freed sooner",
        {"inductor.realize_acc_reads_threshold": 1, "inductor.max_fusion_size": 1},
    ),
    CostKnob(
        "the choice of channels-last layouts",
        "Keep the layouts of eager",
        {"inductor.layout_optimization": False},
    ),
    CostKnob("the pattern matcher", "Turn off the pattern matcher", {"inductor.pattern_matcher": False}),
)

_PATTERNS = """\
import inspect
from torch._inductor.pattern_matcher import PatternMatcherPass


def _pattern_name(entry):
    function = getattr(entry, "handler", None) or inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")
    return getattr(function, "__module__", "").rpartition(".")[2] + "." + getattr(function, "__name__", "")


def _apply_patterns(self, graph, original=PatternMatcherPass.apply):
    for entries in self.patterns.values():
        entries[:] = [entry for entry in entries if _pattern_name(entry) not in {names}]
    return original(self, graph)


PatternMatcherPass.apply = _apply_patterns"""

_FALLBACK = """\
import torch
from torch._inductor import decomposition, lowering

decomposition.decompositions.pop(torch.ops.{op}, None)
decomposition.fast_random_decomps().pop(torch.ops.{op}, None)
lowering.make_fallback(torch.ops.{op}, warn=False, override_decomp=True)"""

_LINES = """\
from torch._dynamo import exc, output_graph, symbolic_convert


def _breaking(method, translator_of):
    def checked(self, *args, **kwargs):
        tx = translator_of(self)
        may_break = tx.output.is_root_tracer() and not tx.output.root_tx.one_graph
        if may_break and f"/{{tx.f_code.co_filename}}:{{tx.lineno}}".endswith(tuple({lines})):
            exc.unimplemented(gb_type="Kept out of compiling", context="", explanation="A workaround.", hints=[])
        return method(self, *args, **kwargs)

    return checked


_Translator, _Graph = symbolic_convert.InstructionTranslatorBase, output_graph.OutputGraph
_Translator.call_function = _breaking(_Translator.call_function, lambda tx: tx)
_Graph.create_proxy = _breaking(_Graph.create_proxy, lambda graph: graph.current_tx)"""


def with_setting(name: str, value: Any) -> str:
    return with_settings({name: value})


def with_settings(values: dict[str, Any]) -> str:
    imports = dict.fromkeys(f"import {_module(name)}" for name in values)
    return "\n".join([*imports, "", *(f"{setting_path(name)} = {value!r}" for name, value in values.items())])


def with_default(name: str) -> str:
    """Returns code that forces a setting to its default, overriding `options=` and later assignments."""
    entry = f"{_module(name)}._config[{json.dumps(name.partition('.')[2])}]"
    return _uncached(
        f"import {_module(name)}\n\n_entry = {entry}\n_entry.env_value_force = _entry.default", name
    )


def without_patterns(names: Sequence[str]) -> str:
    return _uncached(_PATTERNS.format(names=json.dumps(list(names))), ", ".join(names))


def without_pass(name: str) -> str:
    return (
        f"import torch._inductor.config\n\ntorch._inductor.config.disabled_passes += {json.dumps(f',{name}')}"
    )


def falling_back(op: str) -> str:
    """Returns code that makes Inductor fall back to the eager kernel of an overload, such as `aten.relu.default`."""
    return _uncached(_FALLBACK.format(op=op), op)


def with_static_shapes() -> str:
    """Returns code that forces static shapes, overriding `dynamic=True`."""
    return "\n".join(
        [
            "import torch._dynamo.config",
            "",
            'torch._dynamo.config._config["assume_static_by_default"].env_value_force = True',
            'torch._dynamo.config._config["automatic_dynamic_shapes"].env_value_force = False',
        ]
    )


def keeping_out(lines: Sequence[str]) -> str:
    """Returns code that breaks the graph at each `file:line`, so that those lines run in eager."""
    return _LINES.format(lines=ascii([f"/{line}" for line in lines]))


def _module(setting: str) -> str:
    return CONFIG_MODULES[setting.partition(".")[0]]


def _uncached(code: str, tag: str) -> str:
    """Adds `tag` to torch's cache key, in code that patches the compiler.

    The caches know nothing of a patch, and would return the graph that was compiled without it.
    """
    tagging = f"torch.compiler.config.cache_key_tag += {json.dumps(f' without {tag}')}"
    return f"import torch.compiler.config\n{code}\n{tagging}  # no stale cache hit"
