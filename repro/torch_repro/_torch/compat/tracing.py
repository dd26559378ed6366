"""Rebuilds what Dynamo hands a backend: fake tensors, a shape environment and a graph's metadata."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import AttrSource, LocalSource
from torch._guards import CompileContext, CompileId, TracingContext, compile_context, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import symbolic_shapes as shapes

from torch_repro._torch.compat import settings, spelling, tensors

_UNBACKED = getattr(shapes.DimDynamic, "UNBACKED", None) or getattr(shapes.DimDynamic, "SIZE_LIKE_UNBACKED")  # noqa: B009
_DIMS = {"static": shapes.DimDynamic.STATIC, "dynamic": shapes.DimDynamic.DYNAMIC, "unbacked": _UNBACKED}

_frames = itertools.count(1_000_000)


class Tracing:
    """The tracing state of one compilation: its ShapeEnv, FakeTensorMode, TracingContext and compile id."""

    def __init__(self) -> None:
        self.shape_env = shapes.ShapeEnv(tracked_fakes=[])
        self.context = TracingContext(self._new_mode())
        self.compile_id = CompileId(frame_id=next(_frames), frame_compile_id=0)
        self._declared: dict[int, tuple[Any, Any]] = {}

    @property
    def mode(self) -> Any:
        return self.context.fake_mode

    def _new_mode(self) -> FakeTensorMode:
        with settings.settings({"functorch.fake_tensor_allow_unsafe_data_ptr_access": False}):
            return FakeTensorMode(shape_env=self.shape_env)

    def declare(self, name: str, tensor: torch.Tensor, dims: Sequence[str]) -> Any:
        """Declares each dimension of an input as static, dynamic or unbacked, and returns its fake tensor."""
        source = LocalSource(name, is_input=True)
        context = self._context(tensor, source, dims)
        self._declared[id(tensor)] = (source, context)
        self.context.tensor_to_context[tensor] = context
        return self.fake(tensor)

    def _context(self, tensor: torch.Tensor, source: Any, dims: Sequence[str] | None) -> Any:
        if id(tensor) in self._declared:
            return self._declared[id(tensor)][1]
        base = tensors.base_of(tensor)
        common: dict[str, Any] = {
            "dynamic_sizes": [_DIMS[dim] for dim in dims or ["static"] * tensor.dim()],
            "constraint_sizes": [None] * tensor.dim(),
            "view_base_context": None
            if base is None
            else self._context(base, AttrSource(source, "_base"), None),
            "tensor_source": source,
            "shape_env_to_source_to_symbol_cache": {},
        }
        if not tensors.is_wrapper(tensor):
            return shapes.StatefulSymbolicContext(**common)
        inner = {
            name: self._context(part, AttrSource(source, name), None)
            for name, part in tensors.unwrap(tensor)[0].items()
            if isinstance(part, torch.Tensor)
        }
        return shapes.SubclassSymbolicContext(**common, inner_contexts=inner)

    def fake(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._declared:
            return self.mode.from_tensor(value, static_shapes=True)
        source, context = self._declared[id(value)]
        return self.mode.from_tensor(value, source=source, symbolic_context=context)

    def symbol(self, name: str, hint: int, *, unbacked: bool) -> Any:
        if unbacked:
            with self.shape_env.ignore_fresh_unbacked_symbols():
                return self.shape_env.create_unbacked_symint()
        source = LocalSource(name, is_input=True)
        symbol = self.shape_env.create_unspecified_symbol(hint, source, shapes.DimDynamic.DYNAMIC)
        return self.shape_env.create_symintnode(symbol, hint=hint, source=source)

    def assume(self, condition: Any) -> None:
        """Adds a condition on sizes as Dynamo does: a guard if the hints decide it, else a runtime assertion."""
        if shapes.free_unbacked_symbols(condition):
            torch._check(condition)
        elif not condition:
            raise ValueError("The input sizes violate a guard or a range of the graph's dynamic shapes.")

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with (
            tracing(self.context),
            compile_context(CompileContext(self.compile_id)),
            torch._dynamo.utils.get_metrics_context(),
        ):
            yield

    def propagate(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> None:
        """Gives each node the example value that Dynamo would have. Passes before AOTAutograd read it."""
        self.shape_env.pending_fresh_unbacked_symbols.clear()
        with self.active(), self.mode, enable_python_dispatcher():
            _Propagation(module, self).run(*map(self.fake, arguments))
        # As in Dynamo: the graph may have changed the fake inputs' strides or sizes in place.
        self.context.fake_mode = self._new_mode()

    def refuse_scalar_outputs(self) -> None:
        """Disallows scalar outputs such as `.item()`, as Dynamo does without `fullgraph`.

        They stay allowed if the program enabled them, or if there are unbacked symbols. This matters even for a
        graph that reads no scalar, since the compiler itself may need one.
        """
        has_unbacked = any(str(symbol).startswith(("u", "zuf")) for symbol in self.shape_env.var_to_range)
        if not torch._dynamo.config.capture_scalar_outputs and not has_unbacked:
            self.shape_env.settings = dataclasses.replace(self.shape_env.settings, allow_scalar_outputs=False)
            self.context.fake_mode = self._new_mode()

    def mark_as_dynamo_graph(self, module: torch.fx.GraphModule, static: set[str]) -> None:
        """Marks a graph as Dynamo's own. Inputs named in `static` keep their address between calls."""
        held = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        module._param_name_to_source = {name: LocalSource(name) for name, _ in held}  # type: ignore[assignment]
        module.meta["dynamo_compile_id"] = self.compile_id
        for node in module.graph.find_nodes(op="placeholder"):
            node._dynamo_source = LocalSource(node.target, is_input=True)
            if node.target in static:
                node.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}


class _Propagation(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, state: Tracing) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._state = state

    def get_attr(self, *args: Any, **kwargs: Any) -> Any:
        return self._state.fake(super().get_attr(*args, **kwargs))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # Dynamo traces only a checkpoint's body. What its operator raises is an error of the backend's.
        if getattr(target, "__name__", "") in spelling.CHECKPOINTS:
            return _Propagation(args[0], self._state).run(*args[1:])
        return super().call_function(target, args, kwargs)

    def run_node(self, n: torch.fx.Node) -> Any:
        value = super().run_node(n)
        if n.op != "output" and not isinstance(value, torch.nn.Module):
            n.meta["example_value"] = value
            if bindings := shapes.compute_unbacked_bindings(self._state.shape_env, value):
                n.meta["unbacked_bindings"] = bindings
        return value


@contextlib.contextmanager
def restoring_modes() -> Iterator[None]:
    """Restores autocast, grad mode and functorch's stack on exit.

    A graph that was cut may enter autocast, no_grad or vmap and never leave.
    """
    devices = ("cpu", "cuda")
    autocast = [(torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)) for device in devices]
    depth = torch._C._functorch.get_dynamic_layer_stack_depth()
    with torch.set_grad_enabled(torch.is_grad_enabled()), torch._C._PreserveDispatchKeyGuard():
        try:
            yield
        finally:
            torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
            torch.clear_autocast_cache()
            for device, (enabled, dtype) in zip(devices, autocast, strict=True):
                torch.set_autocast_enabled(device, enabled)
                torch.set_autocast_dtype(device, dtype)
