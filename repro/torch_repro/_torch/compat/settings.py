"""Reads and sets torch's config modules ("settings") and its process-wide switches such as TF32 ("flags")."""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_repro._torch.compat.spelling import CONFIG_MODULES

# Settings that name this machine, that AOTInductor fills in, or that only steer logging, caching and how many
# processes compile.
_INCIDENTAL = re.compile(
    r"(_dir|_path|_root|_file|\.cxx|_home|\.custom_op_libs)$|cache(s|_.*)?$|\._(save|cache)_|\.trace\.|\.repro_"
    r"|\.log_|verbose|\.compile_threads|\.worker_|\.quiesce_|\.suppress_errors|\.assume_static_by_default"
    r"|\.dynamo\.(disable|compiled_autograd)$|recompile_limit|\.bundle_triton|\.vec_isa_ok|_logg(ing|er)_"
    r"|\.aot_inductor\.metadata$"
)


def _accessors(dotted: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    owner, _, name = dotted.rpartition(".")

    def holder() -> Any:
        return functools.reduce(getattr, owner.split("."), torch.backends)

    return lambda: getattr(holder(), name), lambda value: setattr(holder(), name, value)


def _set_deterministic(level: Any) -> None:
    torch.use_deterministic_algorithms(bool(level), warn_only=level == "warn")


def _get_deterministic() -> Any:
    enabled = torch.are_deterministic_algorithms_enabled()
    return "warn" if enabled and torch.is_deterministic_algorithms_warn_only_enabled() else enabled


_BACKEND_DEFAULTS = {
    "cudnn.enabled": True,
    "cudnn.allow_tf32": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "mkldnn.enabled": True,
    "mkldnn.deterministic": False,
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_accumulation": False,
}

# The newer spelling of TF32. Once a program has used it, reading the older one may raise.
_PRECISIONS = {
    "matmul_precision": ("cuda.matmul.fp32_precision", "mkldnn.matmul.fp32_precision"),
    "cudnn.allow_tf32": ("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
}

_ATTENTION = ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")

_DEFAULTS: dict[str, Any] = {
    "matmul_precision": "highest",
    "deterministic": False,
    **_BACKEND_DEFAULTS,
    **dict.fromkeys(_ATTENTION, True),
}

_FLAGS: dict[str, tuple[Callable[[], Any], Callable[[Any], None]]] = {
    "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "deterministic": (_get_deterministic, _set_deterministic),
    **{name: _accessors(name) for name in _BACKEND_DEFAULTS},
    **{name: _accessors(name) for names in _PRECISIONS.values() for name in names},
    **{
        name: (
            getattr(torch.backends.cuda, f"{name}_enabled"),
            getattr(torch.backends.cuda, f"enable_{name}"),
        )
        for name in _ATTENTION
    },
}


def changed_flags() -> dict[str, Any]:
    changed = {}
    for name, default in _DEFAULTS.items():
        try:
            if (value := _FLAGS[name][0]()) != default:
                changed[name] = value
        except RuntimeError:
            changed |= {newer: _FLAGS[newer][0]() for newer in _PRECISIONS[name]}
    return changed


@contextlib.contextmanager
def flags(values: dict[str, Any]) -> Iterator[None]:
    """Sets these flags. On exit, resets every flag to its default, including those that a graph changed."""
    try:
        for name, value in values.items():
            _FLAGS[name][1](value)
        yield
    finally:
        for name, default in _DEFAULTS.items():
            with contextlib.suppress(RuntimeError):
                if _FLAGS[name][0]() == default:
                    continue
            _FLAGS[name][1](default)


def _entries() -> Iterator[tuple[str, Any, Any]]:
    for prefix, path in CONFIG_MODULES.items():
        module = importlib.import_module(path)
        for key, entry in module._config.items():
            incidental = _INCIDENTAL.search(f".{prefix}.{key}")
            if not (incidental or entry.hide or entry.alias or getattr(entry, "deprecated", False)):
                yield f"{prefix}.{key}", getattr(module, key), entry.default


def changed_settings() -> dict[str, Any]:
    return {name: value for name, value, default in _entries() if value is not default and value != default}


def simple_settings() -> dict[str, Any]:
    """Returns the current value of each setting that is a scalar, or a string other than a path.

    Environment variables change the defaults themselves, which shows only by comparison with a clean process.
    """
    simple = (bool, int, float, str, type(None))
    return {name: value for name, value, _ in _entries() if type(value) in simple and "/" not in str(value)}


def knows_flag(name: str) -> bool:
    return name in _FLAGS


def knows_setting(name: str) -> bool:
    prefix, _, key = name.partition(".")
    return prefix in CONFIG_MODULES and key in importlib.import_module(CONFIG_MODULES[prefix])._config


@contextlib.contextmanager
def settings(values: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in values.items():
            prefix, _, key = name.partition(".")
            stack.enter_context(importlib.import_module(CONFIG_MODULES[prefix]).patch({key: value}))
        yield


def fusing_at_most(operations: int) -> contextlib.AbstractContextManager[None]:
    """Lowers the number of operations that Inductor may fuse into one kernel. It never raises it."""
    present = importlib.import_module(CONFIG_MODULES["inductor"]).max_fusion_size
    return settings({"inductor.max_fusion_size": min(operations, present)})


# A hit in these would skip the compiler, and with it the bug. Built kernels are still reused.
NO_GRAPH_CACHES = {
    "inductor.fx_graph_cache": False,
    "inductor.fx_graph_remote_cache": False,
    "functorch.enable_autograd_cache": False,
    "functorch.enable_remote_autograd_cache": False,
}

# Makes compiled code draw the same random numbers as eager.
EAGER_RANDOM = {"inductor.fallback_random": True}
