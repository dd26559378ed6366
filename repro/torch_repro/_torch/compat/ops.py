"""Names torch's operators, finds the modules that registered them, and looks up user-defined Triton kernels."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch._library import custom_ops, simple_registry
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

_BUILT_IN = ("aten", "prims", "profiler", "higher_order")


def operator_path(target: Any) -> str | None:
    if isinstance(target, HigherOrderOperator):
        return f"torch.ops.higher_order.{target.name()}"
    if isinstance(target, custom_ops.CustomOpDef):
        target = target._opoverload
    return f"torch.ops.{target}" if isinstance(target, OpOverload | OpOverloadPacket) else None


def numpy_wrapper(target: Any) -> tuple[str, str] | None:
    """Returns a name and the code for what Dynamo puts in a graph for a NumPy call, or None for any other target."""
    kind = type(target).__name__
    if kind == "numpy_method_wrapper":
        name, inner = target.method, repr(target.method)
    elif kind == "numpy_operator_wrapper":
        name, inner = target.op.__name__, f"operator.{target.op.__name__}"
    elif kind == "numpy_to_tensor_wrapper":
        modules = [sys.modules[f"torch._numpy{part}"] for part in ("", ".linalg", ".fft", ".random")]
        paths = (f"{m.__name__}.{key}" for m in modules for key, item in vars(m).items() if item is target.f)
        if not (inner := next(paths, "")):
            return None
        name = inner.removeprefix("torch._numpy.").replace(".", "_")
    else:
        return None
    suffix = "" if kind == "numpy_to_tensor_wrapper" else f"_{kind.split('_')[1]}"
    # A standalone script is traced again, and must keep the call whole.
    return (
        f"numpy_{name.strip('_')}{suffix}",
        f"torch.compiler.allow_in_graph(torch._dynamo.utils.{kind}({inner}))",
    )


def qualified_name(path: str) -> str | None:
    """Returns `library::name` for an operator that has to be registered, and None for a built-in one."""
    library, name, *_ = path.split(".")[2:]
    return None if library in _BUILT_IN else f"{library}::{name}"


def registering_modules(qualified: str) -> set[str]:
    """Returns the modules whose import defines an operator or gives it a kernel."""
    library = qualified.partition("::")[0]
    modules = {getattr(function, "__module__", None) for function in _kernels(qualified)}
    files = set(re.findall(r"registered at (\S+\.py)", torch._C._dispatch_dump(qualified)))
    for name, module in list(sys.modules.items()):
        contents = getattr(module, "__dict__", {})
        if not name.startswith("torch.") and (
            contents.get("__file__") in files
            or any(type(item) is torch.library.Library and item.ns == library for item in contents.values())
        ):
            modules.add(name)
    return {name for name in modules if name and not name.startswith(("torch._library", "torch.library"))}


def _kernels(qualified: str) -> Iterator[Any]:
    if definition := custom_ops.OPDEFS.get(qualified):
        yield from (definition._init_fn, definition._abstract_fn, definition._backward_fn)
    for kernel in getattr(simple_registry.singleton.find(qualified).fake_impl, "kernels", ()):
        yield kernel.func


def loaded_libraries() -> list[str]:
    return sorted(torch.ops.loaded_libraries)


def triton_kernel(index: int) -> Any:
    return _triton_side_table().get_kernel(index)


def triton_constants(index: int) -> dict[str, Any]:
    return dict(_triton_side_table().get_constant_args(index))


def autotuning_of(kernel: Any) -> dict[str, Any]:
    """Returns the arguments of a kernel's `triton.autotune` as plain data, or nothing if it is not autotuned."""
    if not hasattr(kernel, "configs"):
        return {}
    configs = [
        {"kwargs": config.kwargs}
        | {name: value for name, value in config.all_kwargs().items() if name not in config.kwargs}
        for config in kernel.configs
    ]
    kept = {
        name: list(names) for name in ("reset_to_zero", "restore_value") if (names := getattr(kernel, name))
    }
    return {"configs": configs, "key": list(kernel.keys), **kept}


def with_autotuning(kernel: Any, autotuning: dict[str, Any]) -> Any:
    """Returns the jitted function inside `kernel`, autotuned as `autotuning_of` has described."""
    import triton

    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    if not autotuning:
        return kernel
    configs = [triton.Config(**config) for config in autotuning["configs"]]
    return triton.autotune(**autotuning | {"configs": configs})(kernel)


def register_triton_kernel(kernel: Any) -> int:
    return int(_triton_side_table().add_kernel(kernel))


def register_triton_constants(constants: dict[str, Any]) -> int:
    return int(_triton_side_table().add_constant_args(constants))


def _triton_side_table() -> Any:
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    return kernel_side_table
