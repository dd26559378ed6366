"""Converts an FX graph to plain data. The copy is taken at once, since backends change the graph."""

import contextlib
import functools
import os
import re
import sys
from dataclasses import replace
from typing import Any

import torch

from torch_repro._case.edit import SUBGRAPH_PREFIX, Namer
from torch_repro._case.graph import Build, Function, Node, Ref, Var
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.user_code import UnsavableError, saving
from torch_repro._torch.compat import errors, ops, subgraphs

_FRAME = re.compile(r'File "(.+?)", line (\d+)(?:, in (\S+))?')
_TORCH = os.path.dirname(torch.__file__) + os.sep
_DYNAMO_AFFIXES = re.compile(r"^[lg]_+(self_)?|(?<![a-z])(modules|parameters|buffers)_+|_+$", re.IGNORECASE)


def source_line(file: str, line: object) -> str:
    """Returns `file:line`, with the file relative to its import root, so that a repro holds no local path."""
    roots = [root for entry in sys.path if file.startswith(root := os.path.abspath(entry) + os.sep)]
    return f"{file.removeprefix(max(roots, key=len)) if roots else os.path.basename(file)}:{line}"


class Converter:
    """Converts FX graphs to functions. It collects their tensors in `attributes`, and nested graphs in `subgraphs`."""

    def __init__(self, references: ObjectNames, taken: list[str]) -> None:
        self.references = references
        self.namer = Namer(taken)
        self.subgraphs: dict[str, Function] = {}
        self.attributes: dict[str, torch.Tensor] = {}
        self._held: dict[int, Var] = {}

    def function(self, module: Any, name: str, params: dict[torch.fx.Node, str] | None = None) -> Function:
        """Converts one graph module. `params` gives the placeholders whose names are already fixed."""
        values: dict[torch.fx.Node, Any] = {}
        for node in module.graph.find_nodes(op="placeholder"):
            values[node] = Var((params or {}).get(node) or self.namer(_DYNAMO_AFFIXES.sub("", node.name)))
        names = tuple(variable.name for variable in values.values())
        nodes: list[Node] = []
        result = self._body(module, module.graph, values, nodes, None)
        return Function(name, names, tuple(nodes), result)

    def _body(
        self,
        root: Any,
        graph: torch.fx.Graph,
        values: dict[torch.fx.Node, Any],
        nodes: list[Node],
        caller: Any,
    ) -> Any:
        for node in graph.nodes:
            if node.op == "placeholder":
                continue
            with saving(f"an argument of the operation `{node.name}`"):
                args, kwargs = self._argument((node.args, node.kwargs), values)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = self._argument(_get_attribute(root, node.target), values, node.target)
            elif node.op == "call_module":
                values[node] = self._inline(_get_attribute(root, node.target), args, kwargs, nodes, node)
            else:
                target = f".{node.target}" if node.op == "call_method" else self.references.path(node.target)
                name = self.namer(re.sub(r"(_\d+)+$", "", node.name))
                call = Node(name, target, args, kwargs, *origin_of(caller or node))
                nodes.append(self._self_contained(self._with_moved_arguments(call, root, node)))
                values[node] = Var(name)
        return None

    def _inline(self, module: Any, args: Any, kwargs: Any, nodes: list[Node], caller: torch.fx.Node) -> Any:
        """Replaces the call of a submodule by its operations, and makes its parameters attributes."""
        traced = isinstance(module, torch.fx.GraphModule)
        graph = module.graph if traced else _Inliner().trace(module)
        values = {}
        for position, node in enumerate(graph.find_nodes(op="placeholder")):
            default = node.args[0] if node.args else None
            values[node] = args[position] if position < len(args) else kwargs.get(node.target, default)
        return self._body(module, graph, values, nodes, None if traced else caller)

    def _argument(self, value: Any, values: dict[torch.fx.Node, Any], name_hint: str = "constant") -> Any:
        if isinstance(value, torch.fx.Node):
            return values[value]
        if isinstance(value, torch.Tensor | torch.fx.GraphModule):
            return self._attribute(value, name_hint)
        if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
            items = [self._argument(item, values) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, dict):
            return {
                self.references.argument(key): self._argument(item, values) for key, item in value.items()
            }
        if isinstance(value, slice):
            return slice(*self._argument((value.start, value.stop, value.step), values))
        if isinstance(value, torch.SymInt | torch.SymFloat) and value.node.expr.is_number:
            return value.node.pytype(value.node.expr)
        return self.references.argument(value)

    def _attribute(self, value: Any, name_hint: str) -> Var:
        if id(value) not in self._held:
            is_tensor = isinstance(value, torch.Tensor)
            name = self.namer(
                _DYNAMO_AFFIXES.sub("", name_hint) if is_tensor else SUBGRAPH_PREFIX + name_hint[-40:]
            )
            self._held[id(value)] = Var(name)
            if is_tensor:
                self.attributes[name] = value
            else:
                self.subgraphs[name] = self.function(value, name)
        return self._held[id(value)]

    def _with_moved_arguments(self, call: Node, root: Any, node: torch.fx.Node) -> Node:
        """Restores the arguments that Dynamo moves from a call to its subgraph, such as a checkpoint's policy."""
        held = (item for item in node.all_input_nodes if item.op == "get_attr")
        bodies = [
            body
            for item in held
            if isinstance(body := _get_attribute(root, item.target), torch.fx.GraphModule)
        ]
        noted = subgraphs.noted_arguments(call.op, node.args, bodies[0]) if bodies else {}
        return replace(call, kwargs=call.kwargs | self.references.argument(noted))

    def _self_contained(self, node: Node) -> Node:
        """Replaces a node's keys into this process's tables (process groups, Triton kernels) by what they refer to."""
        if "c10d" in node.target:
            for argument in (*node.args, *node.kwargs.values()):
                if isinstance(argument, str):
                    self.references.note_group(argument)
        if not node.op.startswith("triton_kernel_wrapper"):
            return node
        constants = self.references.argument(ops.triton_constants(node.kwargs["constant_args_idx"]))
        resolved = {
            "kernel_idx": self._triton_kernel(ops.triton_kernel(node.kwargs["kernel_idx"])),
            "constant_args_idx": Build("v1.triton_constants", (constants,)),
        }
        return replace(node, kwargs=node.kwargs | resolved)

    def _triton_kernel(self, kernel: Any) -> Build:
        function = kernel
        while hasattr(function, "fn"):
            function = function.fn
        # Triton's decorators return wrapper objects, which are bound to the name of the function inside.
        if not (named := getattr(sys.modules.get(function.__module__), function.__name__, None)):
            raise UnsavableError(
                f"the Triton kernel {function.__qualname__} is not defined at the top level of its module",
                "Move its definition there",
            )
        name = Ref(self.references.code.member(function.__module__, function.__name__))
        if named is kernel:
            return Build("v1.triton_kernel", (name,))
        # The program has wrapped it under another name. Dynamo does so too, for `num_warps=` and for heuristics.
        return Build(
            "v1.triton_kernel", (name,), {"autotune": self.references.argument(ops.autotuning_of(kernel))}
        )


class _Inliner(torch.fx.Tracer):
    def is_leaf_module(self, m: torch.nn.Module, module_qualified_name: str) -> bool:
        return False


def _get_attribute(root: Any, target: Any) -> Any:
    return functools.reduce(getattr, str(target).split("."), root)


def compiled_function_of(module: Any) -> str:
    """Names the function that a graph was traced from, for a message: "`forward` (model.py:12)".

    The line is that of its first operation. This never raises, since hooks call it while they handle an error.
    """
    with contextlib.suppress(Exception):
        calls = (node for node in module.graph.nodes if node.op.startswith("call_"))
        file, line, function = next(frame for node in calls for frame in _frames_of(node))
        return f"`{errors.without_resuming(function)}` ({source_line(file, line)})"
    return "an unknown function"


def _frames_of(node: torch.fx.Node) -> list[tuple[str, str, str]]:
    # Outermost first. torch's own frames count only if there are no others.
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames


def origin_of(node: torch.fx.Node) -> tuple[str, str, str]:
    """Returns a node's innermost source line outside torch, its innermost module, and the function with that line."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((str(entry[0]) for entry in reversed(stack.values())), "")
    module = ".".join(part for part in re.findall(r"\w+", path) if part not in ("L", "G", "self", "_modules"))
    if not (frames := _frames_of(node)):
        return "", module, ""
    file, line, function = frames[-1]
    return source_line(file, line), module, errors.without_resuming(function)
