"""Compiles torch's OpInfo samples, forward and backward: `opinfo_program.py DTYPE NAME...`.

With no argument it lists the entries. Several share a graph, which spares most runs of the C++ compiler.
"""

import importlib
import json
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

_IN_A_GRAPH = 12
_SAMPLES_SEEN = 40
_ENTRIES = {re.sub(r"\W", "_", entry.full_name): entry for entry in op_db}


def sample_of(entry: Any, dtype: torch.dtype) -> tuple[Any, ...] | None:
    """The one with the most elements among an entry's first samples, many of which are empty or scalars."""
    if dtype not in entry.supported_dtypes("cpu"):
        return None
    differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    samples = zip(range(_SAMPLES_SEEN), entry.sample_inputs("cpu", dtype, differentiable), strict=False)
    calls = [(entry.op, (sample.input, *sample.args), sample.kwargs) for _, sample in samples]
    return max(calls, key=lambda call: sum(tensor.numel() for tensor in _tensors(call)), default=None)


def _tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _as_function(names: list[str]) -> Any:
    """Each entry is called from a function of its own name, which a repro's cause then has."""
    module = f"calls_of_{names[0]}_{len(names)}"
    lines = [f"def op_{name}(op, args, kwargs):\n    return op(*args, **kwargs)\n" for name in names]
    lines += ["def together(calls):", *(f"    r{n} = op_{name}(*calls[{n}])" for n, name in enumerate(names))]
    lines.append(f"    return [{', '.join(f'r{n}' for n in range(len(names)))}]")
    Path(f"{module}.py").write_text("\n".join(lines) + "\n")
    importlib.invalidate_caches()
    return importlib.import_module(module).together


def _run(function: Any, calls: list[Any]) -> None:
    roots = [t for t in _tensors(function(calls)) if t.requires_grad and t.layout == torch.strided]
    if roots:
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])


def compile_together(names: list[str], dtype: torch.dtype) -> None:
    torch.compiler.reset()
    try:
        _run(torch.compile(_as_function(names)), [sample_of(_ENTRIES[name], dtype) for name in names])
    except Exception as error:
        if len(names) == 1:
            print(json.dumps({"raised": names[0], "error": type(error).__name__}), flush=True)
        else:
            compile_together(names[: len(names) // 2], dtype)
            compile_together(names[len(names) // 2 :], dtype)
    else:
        print(json.dumps({"ran": names}), flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    if not sys.argv[1:]:
        return print(json.dumps({"entries": list(_ENTRIES)}))
    sys.path.insert(0, ".")
    dtype = getattr(torch, sys.argv[1])
    names = [name for name in sys.argv[2:] if sample_of(_ENTRIES[name], dtype)]
    for start in range(0, len(names), _IN_A_GRAPH):
        compile_together(names[start : start + _IN_A_GRAPH], dtype)
    return print(json.dumps({"finished": True}), flush=True)


if __name__ == "__main__":
    main()
