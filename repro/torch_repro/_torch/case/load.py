"""Builds real tensors and an FX graph from a case."""

import builtins
import functools
import hashlib
import importlib
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.graph import Build, Function, Ref, Var, map_leaves
from torch_repro._case.inputs import (
    Constant,
    Full,
    Literal,
    Randint,
    Randn,
    Size,
    Storage,
    Stored,
    Symbol,
    Tensor,
    ViewOf,
    Wrapper,
    dense_strides,
    evaluate,
    extent,
)
from torch_repro._case.parse_graph import parse_argument
from torch_repro._errors import ReproError
from torch_repro._store.blobs import Blobs
from torch_repro._torch.compat import evidence, subgraphs, tensors

PRELUDE_PREFIX = "torch_repro_prelude_"
_MAPPED_BYTES = 1 << 20
_SCALAR_BYTES = 8

Transform = Callable[[str, torch.Tensor], torch.Tensor]


@functools.cache
def _namespace(imports: tuple[str, ...], prelude: tuple[str, ...]) -> dict[str, Any]:
    """Runs a case's imports and prelude, and returns their globals. Cached, since an operator registers only once."""
    lines = ["import math, operator, torch, torch_repro.v1 as v1", *(f"import {name}" for name in imports)]
    futures = [text for text in prelude if text.startswith("from __future__")]
    text = "\n".join([*futures, *lines, *(text for text in prelude if text not in futures)]) + "\n"
    module = types.ModuleType(PRELUDE_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:12])
    # Triton and torch read a function's source.
    module.__file__ = f"{module.__name__}.py"
    linecache.cache[module.__file__] = (len(text), None, text.splitlines(keepends=True), module.__file__)
    sys.modules[module.__name__] = module
    exec(compile(text, module.__file__, "exec"), vars(module))
    return vars(module)


class Loaded:
    """A case that is ready to give its inputs and its graph.

    Creating one runs the case's imports and prelude, unless it is given a `namespace` to find names in.
    """

    def __init__(self, case: Case, blobs: Blobs, namespace: dict[str, Any] | None = None) -> None:
        self.case, self.blobs = case, blobs
        self._namespace = namespace or _namespace(case.imports, case.prelude)

    @functools.cached_property
    def resizes(self) -> bool:
        """Whether the graph may resize an input's storage, which a mapped file does not allow."""
        return any("resize" in node.op or "out" in node.kwargs for node in self.case.all_nodes)

    def resolve(self, path: str) -> Any:
        root, *parts = path.split(".")
        if path.startswith("torch.ops.higher_order."):
            subgraphs.import_operator(parts[2])
        value = self._namespace[root] if root in self._namespace else getattr(builtins, root, None)
        value = importlib.import_module(root) if value is None else value
        for part in parts:
            if (
                isinstance(value, types.ModuleType)
                and not hasattr(value, part)
                and hasattr(value, "__path__")
            ):
                importlib.import_module(f"{value.__name__}.{part}")
            value = getattr(value, part)
        return value

    def value(self, argument: Any, variables: Any = None) -> Any:
        def leaf(item: Any) -> Any:
            match item:
                case Var(name):
                    return variables[name]
                case Ref(path):
                    return self.resolve(path)
                case Build(callee, args, kwargs):
                    return self.resolve(callee)(*args, **kwargs)
            return item

        return map_leaves(argument, leaf)

    def setting(self, value: Any) -> Any:
        is_code = isinstance(value, dict) and set(value) == {"python"}
        return self.value(parse_argument(value["python"])) if is_code else value

    def inputs(self, *, hinted: bool = False, transform: Transform | None = None) -> dict[str, Any]:
        """Builds fresh values for the case's inputs.

        With `hinted`, symbols take the sizes that the graph is compiled for, and if those differ from the call's, the
        saved data is replaced by zeros. Scalars keep their values: Dynamo passes a Python float as a tensor, and the
        compiler may make it a constant. `transform` may change the flat contents of each storage, given its name,
        before views are taken.
        """
        return _Inputs(self, hinted, transform).values

    def module(
        self, values: dict[str, Any], function: Function | None = None, *, eager: bool = False
    ) -> torch.fx.GraphModule:
        """Builds the graph module node by node, without tracing. Pass `eager` if it will be called uncompiled."""
        function = function or self.case.graph
        root, graph = torch.nn.Module(), torch.fx.Graph()
        nodes = {name: graph.placeholder(name) for name in function.params}
        for name in function.free:
            subgraph = self.case.subgraphs.get(name)
            held: Any = self.module(values, subgraph, eager=eager) if subgraph else values[name]
            # The attribute must not hide one that a GraphModule already has.
            attribute = f"{name}_" if hasattr(root, name) or name in ("code", "meta") else name
            if isinstance(held, torch.Tensor) and not isinstance(held, torch.nn.Parameter):
                root.register_buffer(attribute, held)
            else:
                setattr(root, attribute, held)
            nodes[name] = graph.create_node("get_attr", attribute)
        for node in function.nodes:
            args, kwargs = self.value((node.args, node.kwargs), nodes)
            if node.target.startswith("."):
                nodes[node.name] = graph.create_node("call_method", node.op, args, kwargs, node.name)
            else:
                target = self.resolve(node.target)
                if bodies := [name for name in node.operands if name in self.case.subgraphs]:
                    body = getattr(root, str(nodes[bodies[0]].target))
                    kwargs = subgraphs.note_arguments(node.op, args, kwargs, body)
                    target = subgraphs.eager_target(node.op, target) if eager else target
                nodes[node.name] = graph.create_node("call_function", target, args, kwargs, node.name)
            nodes[node.name].meta[NODE_NAME] = node.name
            evidence.tag(nodes[node.name], node.name)
        graph.output(self.value(function.result, nodes))
        return torch.fx.GraphModule(root, graph)


# FX renames some nodes, such as those named like a builtin, so each node's meta keeps its name in the case.
NODE_NAME = "torch_repro_name"


class _Inputs:
    def __init__(self, loaded: Loaded, hinted: bool, transform: Transform | None) -> None:
        self._loaded, self._transform = loaded, transform or (lambda name, flat: flat)
        self._zero_filled = hinted and any(symbol.hint is not None for symbol in loaded.case.symbols.values())
        self._flats: dict[tuple[str, str], torch.Tensor] = {}
        self._sizes: dict[str, int] = {}
        self.values: dict[str, Any] = {}
        for name, declared in loaded.case.inputs.items():
            match declared:
                case Symbol(value, hint):
                    self.values[name] = self._sizes[name] = hint if hinted and hint is not None else value
                case Size(expression):
                    self.values[name] = evaluate(expression, self._sizes)
                case Constant(value):
                    self.values[name] = loaded.value(value, self.values)
                case Tensor():
                    self.values[name] = self._tensor(name, declared)

    def _tensor(self, name: str, declared: Tensor) -> torch.Tensor:
        shape = [evaluate(dim, self._sizes) for dim in declared.shape]
        stride = (
            dense_strides(shape)
            if declared.stride is None
            else [evaluate(d, self._sizes) for d in declared.stride]
        )
        offset = evaluate(declared.offset, self._sizes)
        match declared.data:
            case Wrapper(cls, inner, context):
                cls, inner, context = self._loaded.value((cls, inner, context), self.values)
                tensor: torch.Tensor = cls.__tensor_unflatten__(
                    inner, context, torch.Size(shape), tuple(stride)
                )
                tensor = tensor.detach()
            case ViewOf(base):
                with torch.set_grad_enabled(declared.requires_grad):
                    tensor = self.values[base].as_strided(shape, stride, offset)
            case _:
                flat = self._flat(name, declared, shape, stride, offset)
                tensor = flat.new_empty(0).set_(flat.untyped_storage(), offset, shape, stride)
        tensor = tensor.conj() if declared.conj != tensor.is_conj() else tensor
        tensor = tensors.negated_view(tensor) if declared.neg != tensor.is_neg() else tensor
        if isinstance(declared.data, ViewOf) and tensor.requires_grad:
            return tensor
        if declared.role == "parameter":
            return torch.nn.Parameter(tensor, declared.requires_grad)
        if declared.requires_grad and not declared.leaf:
            with torch.enable_grad():
                return _as_non_leaf(tensor)
        return tensor.requires_grad_(True) if declared.requires_grad else tensor

    def _flat(self, name: str, declared: Tensor, shape: list[int], stride: Any, offset: int) -> torch.Tensor:
        dtype = getattr(torch, declared.dtype)
        length = extent(shape, stride, offset)
        if not isinstance(declared.data, Stored):
            flat = torch.zeros(length, dtype=dtype)
            # An expanded dimension has one element to write.
            written = [size if step else min(size, 1) for size, step in zip(shape, stride, strict=True)]
            source = self._generate(declared, shape, dtype)[tuple(map(slice, written))]
            flat.as_strided(written, stride, offset if length else 0).copy_(source)
            return self._transform(name, flat.to(declared.device))
        key = (declared.data.storage, declared.dtype)
        if key not in self._flats:
            other = next((flat for (storage, _), flat in self._flats.items() if storage == key[0]), None)
            raw = other.untyped_storage() if other is not None else self._read(key[0], declared.device)
            flat = torch.empty(0, dtype=dtype, device=declared.device)
            flat.set_(raw, 0, (raw.nbytes() // dtype.itemsize,), (1,))
            self._flats[key] = flat if other is not None else self._transform(key[0], flat)
        return self._flats[key]

    def _read(self, name: str, device: str) -> torch.UntypedStorage:
        declared = self._loaded.case.inputs[name]
        assert isinstance(declared, Storage)
        if self._zero_filled and declared.nbytes > _SCALAR_BYTES:
            return torch.zeros(declared.nbytes, dtype=torch.uint8, device=device).untyped_storage()
        blobs = self._loaded.blobs
        if (found := sum(map(blobs.size, declared.pieces))) != declared.nbytes:
            raise ReproError(
                f"repro.py declares {name} with {declared.nbytes} bytes, and its blobs have {found}."
            )
        if (
            device == "cpu"
            and len(declared.pieces) == 1
            and declared.nbytes >= _MAPPED_BYTES
            and not self._loaded.resizes
        ):
            # A private mapping: runs share the file's pages, and a write copies only the page that it touches.
            path = str(blobs.path(declared.pieces[0]))
            return torch.from_file(path, False, declared.nbytes, dtype=torch.uint8).untyped_storage()
        raw, position = torch.empty(declared.nbytes, dtype=torch.uint8), 0
        for piece in declared.pieces:
            with blobs.path(piece).open("rb") as file:
                position += file.readinto(tensors.memory(raw.untyped_storage(), position, declared.nbytes))
        return raw.to(device).untyped_storage()

    def _generate(self, declared: Tensor, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        generator = torch.Generator()
        match declared.data:
            case Randn(seed):
                random_dtype = dtype if dtype.is_complex else torch.float32
                return torch.randn(shape, dtype=random_dtype, generator=generator.manual_seed(seed)).to(dtype)
            case Randint(low, high, seed):
                return torch.randint(low, high, shape, generator=generator.manual_seed(seed)).to(dtype)
            case Literal(values) if not (self._zero_filled and shape):
                return torch.tensor(values, dtype=dtype).reshape(shape)
            case Full(value):
                return torch.full(shape, value, dtype=dtype)
        return torch.zeros(shape, dtype=dtype)


class _Result(torch.autograd.Function):
    """Makes a tensor a non-leaf without copying it, so that its strides and aliases are kept."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, held: list[torch.Tensor]) -> torch.Tensor:
        return held[0]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, None]:
        return None, None


def _as_non_leaf(tensor: torch.Tensor) -> torch.Tensor:
    anchor = torch.zeros((), requires_grad=True)
    result: torch.Tensor = _Result.apply(anchor, [tensor])  # type: ignore[no-untyped-call]
    return result
