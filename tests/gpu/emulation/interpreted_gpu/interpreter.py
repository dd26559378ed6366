"""Runs a compiled kernel's source in Triton's interpreter, and adds what that lacks."""

import contextlib
import functools
import sys
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from torch._inductor import codecache
from torch._inductor.runtime import triton_helpers
from triton.runtime import interpreter

_has_faulted = False


def launch(kernel, grid, arguments):
    """Runs a kernel. After an access outside its tensors, this launch and all later ones raise, as with CUDA."""
    arguments = [item.detach() if isinstance(item, torch.Tensor) else item for item in arguments]
    if not _has_faulted:
        with _language(), _bounds_checked(arguments), np.errstate(all="ignore"):
            function = interpreter.InterpretedFunction(_python_function(kernel))
            function.run(*arguments, grid=tuple(grid), warmup=False)
    if _has_faulted:
        raise RuntimeError("Triton Error [CUDA]: an illegal memory access was encountered")


def _python_function(kernel):
    if kernel.fn:
        return kernel.fn
    # Inductor's pool of compilers sends a kernel back without its function. Its module is in the cache.
    key = kernel.__module__.rpartition(".")[2]
    module = codecache.PyCodeCache.load_by_key_path(key, codecache.get_path(key, "py")[2])
    return getattr(module, kernel.__name__).fn.fn


@contextlib.contextmanager
def _language():
    """Lets a kernel call functions that were jitted for the compiler, and those of libdevice that torch has too."""

    def call_jitted(function, *args, **kwargs):
        return interpreter.InterpretedFunction(function.fn).rewrite()(*args, **kwargs)

    libdevice = triton_helpers.libdevice
    names = [name for name in vars(libdevice) if name[0] != "_" and callable(getattr(torch, name, None))]
    with contextlib.ExitStack() as stack:
        # The interpreter patches the modules that a function's globals name, and `tl.sum` goes through `tl.core`.
        stack.callback(interpreter._patch_lang(sys.modules["triton.language.standard"].sum.fn).restore)
        stack.enter_context(mock.patch.object(triton.JITFunction, "__call__", call_jitted))
        for name in names:
            stack.enter_context(mock.patch.object(libdevice, name, functools.partial(_with_torch, name)))
        yield


def _with_torch(name, *operands):
    operands = [interpreter.interpreter_semantic.to_tensor(operand) for operand in operands]
    result = getattr(torch, name)(*(torch.from_numpy(operand.handle.data.copy()) for operand in operands))
    element = tl.int1 if result.dtype == torch.bool else operands[0].dtype
    is_block = any(operand.type.is_block() for operand in operands)
    handle = interpreter.TensorHandle(result.numpy(), element)
    return tl.tensor(handle, tl.block_type(element, list(result.shape)) if is_block else element)


@contextlib.contextmanager
def _bounds_checked(arguments):
    """Masks out each load and store that lies outside the arguments' storages, and notes it as a fault."""
    storages = [item.untyped_storage() for item in arguments if isinstance(item, torch.Tensor)]
    builder = interpreter.interpreter_builder
    load, store = builder.create_masked_load, builder.create_masked_store

    def allowed(pointers, mask):
        global _has_faulted
        inside = np.zeros(pointers.data.shape, bool)
        for storage in storages:
            start = storage.data_ptr()
            inside |= (start <= pointers.data) & (pointers.data < start + storage.nbytes())
        wanted = mask.data.astype(bool)
        _has_faulted |= bool((wanted & ~inside).any())
        return interpreter.TensorHandle(wanted & inside, tl.int1)

    with mock.patch.multiple(
        builder,
        create_masked_load=lambda pointers, mask, *rest: load(pointers, allowed(pointers, mask), *rest),
        create_masked_store=lambda pointers, value, mask, *rest: store(
            pointers, value, allowed(pointers, mask), *rest
        ),
    ):
        yield
