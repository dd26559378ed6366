"""A backend that writes down all that it can see of a call, and then fails.

A program and its replay must give it the same facts.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

_contexts = []


class Seen(Exception):
    pass


def observer(graph, examples, mode=None, options=None):
    options = dict(options or {"name": "backend_context"})
    name, failing_call = options.pop("name"), options.pop("rows", None)
    compiled_with = _compiling(graph) | {"mode": mode, "options": options, "in_context": bool(_contexts)}

    def call(*arguments):
        if failing_call and all(len(tensor) != failing_call for tensor in _tensors(arguments)):
            return graph(*arguments)
        facts = compiled_with | _state() | _arguments(arguments)
        facts["results"] = [_values(tensor) for tensor in _tensors(graph(*arguments))]
        with open(os.environ["WITNESS_LOG"], "a") as log:
            print(json.dumps([name, facts]), file=log)
        raise Seen(name)

    return call


@contextlib.contextmanager
def _context():
    _contexts.append(True)
    try:
        yield
    finally:
        _contexts.pop()


observer.backend_ctx_ctor = _context


def read_log(path):
    """The first facts under each name."""
    return dict(reversed([json.loads(line) for line in Path(path).read_text().splitlines()]))


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _compiling(graph):
    fakes = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    symbols = {}

    def size(value):
        if not isinstance(value, torch.SymInt) or value.node.expr.is_number:
            return int(value)
        name = symbols.setdefault(value.node.expr, "uvwxyz"[len(symbols)])
        bounds = value.node.shape_env.bound_sympy(value.node.expr)
        return name + "?" * (value.node.hint is None) + f"<={bounds.upper}" * bool(bounds.upper.is_Integer)

    custom_pass = torch._inductor.config.post_grad_custom_post_pass
    return {
        "traced_shapes": [[size(dim) for dim in fake.shape] for fake in _tensors(fakes)],
        "held": sorted(_values(tensor) for tensor in (*graph.parameters(), *graph.buffers())),
        "parameters": len(list(graph.parameters())),
        "dynamo_setting": torch._dynamo.config.capture_scalar_outputs,
        "inductor_setting": torch._inductor.config.cpp.min_chunk_size,
        "functorch_setting": torch._functorch.config.cse,
        "custom_pass": custom_pass and custom_pass.__name__,
    }


def _state():
    return {
        "grad": torch.is_grad_enabled(),
        "inference": torch.is_inference_mode_enabled(),
        "autocast": torch.is_autocast_enabled("cpu") and str(torch.get_autocast_dtype("cpu")),
        "precision": torch.get_float32_matmul_precision(),
        "tf32": torch.backends.cudnn.allow_tf32,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "default_dtype": str(torch.get_default_dtype()),
        "threads": torch.get_num_threads(),
        "random": _values(torch.get_rng_state()),
        "variable": os.environ.get("MKL_CBWR"),
        "isa": torch.backends.cpu.get_cpu_capability(),
    }


def _arguments(arguments):
    tensors = _tensors(arguments)
    memories = [tensor.untyped_storage()._cdata for tensor in tensors]
    bases = [next((n for n, other in enumerate(tensors) if other is t._base), None) for t in tensors]
    return {
        "numbers": [value for value in arguments if not isinstance(value, torch.Tensor)],
        "types": [type(tensor).__name__ for tensor in tensors],
        "dtypes": [str(tensor.dtype).removeprefix("torch.") for tensor in tensors],
        "shapes": [tensor.shape for tensor in tensors],
        "strides": [tensor.stride() for tensor in tensors],
        "offsets": [tensor.storage_offset() for tensor in tensors],
        "bits": [[tensor.is_neg(), tensor.is_conj()] for tensor in tensors],
        "tracked": [[tensor.requires_grad, tensor.is_leaf] for tensor in tensors],
        "memories": [memories.index(memory) for memory in memories],
        "bases": bases,
        "values": [_values(tensor) for tensor in tensors],
    }


def _values(tensor):
    parts = [tensor.a, tensor.b] if hasattr(tensor, "a") else [tensor]
    text = repr([part.detach().resolve_conj().resolve_neg().tolist() for part in parts])
    return hashlib.sha256(text.encode()).hexdigest()[:12]
