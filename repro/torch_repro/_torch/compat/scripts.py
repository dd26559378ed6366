"""Supports importing the repro scripts and exported programs that torch's own tools write."""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._dynamo.exc import InvalidBackend

from torch_repro._torch.compat import backends, settings, symbols, tensors
from torch_repro._torch.compat.spelling import CONFIG_MODULES

# Settings that steer torch's own tools, or that AOTInductor fills in as it runs.
_IRRELEVANT_SETTINGS = re.compile(
    r"inductor\.(generate_intermediate_hooks|trace\..*"
    r"|aot_inductor\.(dump_aoti_minifier|repro_level|package|output_path|metadata|serialized_\w+))"
    r"|dynamo\.repro_.*|functorch\.(debug_partitioner|fake_tensor_allow_unsafe_data_ptr_access)"
)
# torch registers these libraries of operators only when it first needs them.
LAZY_LIBRARIES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "_c10d_functional": "torch.distributed._functional_collectives",
    "c10d_functional": "torch.distributed._functional_collectives",
    "_dtensor": "torch.distributed.tensor",
    "symm_mem": "torch.distributed._symmetric_memory",
    "fsdp": "torch.distributed.fsdp",
}


def portable(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Returns the settings without those that are irrelevant to a bug, or name a path on another machine."""
    return {
        name: value
        for name, value in values.items()
        if not _IRRELEVANT_SETTINGS.fullmatch(prefix + name)
        and not (isinstance(value, str) and os.path.isabs(value))
    }


def settings_under(variables: dict[str, str]) -> dict[str, Any]:
    """Returns the settings whose defaults these environment variables change.

    torch reads the variables on import, so a copy of each config module is imported with and without them.
    """
    if not variables:
        return {}
    known, changed = settings.simple_settings(), dict[str, Any]()
    for prefix, path in CONFIG_MODULES.items():
        keys = [name.removeprefix(f"{prefix}.") for name in known if name.startswith(f"{prefix}.")]
        with mock.patch.dict(os.environ, variables):
            defaults = _defaults(path, keys)
        plain = _defaults(path, keys)
        changed |= {f"{prefix}.{key}": value for key, value in defaults.items() if value != plain[key]}
    return changed


def _defaults(path: str, keys: list[str]) -> dict[str, Any]:
    spec = importlib.util.spec_from_file_location(f"{path}_copy", importlib.import_module(path).__file__)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules[spec.name]
    return {key: getattr(module, key) for key in keys}


def backend_named(name: str) -> Any:
    """Returns a backend as a repro records it: by name if it is torch's, as a function if a user registered it.

    Returns None if no backend has this name.
    """
    try:
        return backends.identify(backends.look_up(name)).backend
    except InvalidBackend:
        return None


def has_operator(path: str) -> bool:
    """Says whether this torch has the operator at `path`, such as `torch.ops.aten.add.Tensor`."""
    parts = path.split(".")[2:]
    if module := LAZY_LIBRARIES.get(parts[0]):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    try:
        functools.reduce(getattr, parts, torch.ops)
    except (AttributeError, RuntimeError):
        return False
    return True


def has_device(kind: str) -> bool:
    """Says whether a device of this type is available.

    A vendor's package adds its own module to torch, such as `torch.npu`, when it is imported.
    """
    module = getattr(torch, kind, None)
    return bool(module and hasattr(module, "is_available") and module.is_available())


def undecomposed_operators(module: torch.fx.GraphModule) -> list[str]:
    """Returns the graph's operators that this torch decomposes before lowering.

    Inductor refuses an ATen graph that still has them.
    """
    from torch._inductor import decomposition, lowering

    table = decomposition.decompositions
    targets = (node.target for node in module.graph.nodes if node.op == "call_function")
    return sorted({str(op) for op in targets if op in table and op not in lowering.lowerings})


def aten_keywords(directory: str, placeholders: list[str]) -> dict[str, Any]:
    """Infers whether Inductor compiled a graph as a backward or an inference graph.

    A script does not say, but the names of its folder and its inputs show it.
    """
    if "_backward_" in directory or any(name.startswith("tangents_") for name in placeholders):
        return {"is_backward": True}
    return {"is_inference": True} if "_inference_" in directory else {}


def make_traceable(root: torch.nn.Module) -> None:
    """Turns off the normalization layers' check of their input's rank, which a symbolic trace does not know."""
    for module in root.modules():
        if hasattr(module, "_check_input_dim"):
            vars(module)["_check_input_dim"] = lambda input: None


def load_storage(path: Path) -> torch.UntypedStorage:
    """Loads a saved storage. The file is a pickle, so it is read with `weights_only`."""
    storage: torch.UntypedStorage = torch.load(path, map_location="cpu", weights_only=True)._untyped_storage
    return storage


def load_exported(path: Path) -> tuple[Any, list[Any], bool]:
    """Loads an exported program, and returns its graph, its flat inputs, and whether those are fake.

    The inputs are fake if the program was saved without any.
    """
    program = torch.export.load(path)
    module = program.module(check_guards=False)
    if program.example_inputs:
        return module, tensors.flatten(program.example_inputs), False
    return module, [symbols.example_of(node) for node in module.graph.find_nodes(op="placeholder")], True
