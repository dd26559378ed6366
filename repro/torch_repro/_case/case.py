"""The `Case` class, and how the operations of its graph are counted."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch_repro._case.graph import GETITEM, Function, Node, Var, leaves
from torch_repro._case.inputs import Input, Storage, Symbol, Tensor, evaluate
from torch_repro._store.manifest import Stage, State
from torch_repro._words import byte_size, count

# Calls that give a tuple. Picking from one is not counted as an operation.
_TUPLE_OPS = frozenset(
    [
        "aminmax",
        "broadcast_tensors",
        "chunk",
        "convolution_backward",
        "cummax",
        "cummin",
        "eig",
        "eigh",
        "frexp",
        "kthvalue",
        "max",
        "median",
        "meshgrid",
        "min",
        "mode",
        "multi_head_attention_forward",
        "qr",
        "size",
        "slogdet",
        "sort",
        "split",
        "split_with_sizes",
        "std_mean",
        "svd",
        "tensor_split",
        "topk",
        "unbind",
        "var_mean",
        "lstm",
        "gru",
    ]
)
_TUPLE_PREFIXES = ("torch.ops.", "torch._foreach_", "torch.native_", "torch._native_")


@dataclass(frozen=True)
class Case:
    """A graph with its inputs, and the state that it is compiled and run under.

    `inputs` declares the graph's parameters, the attributes that it reads, and what those are made from. `imports`
    and `prelude` (top-level statements) bring in the user's code. `guards` constrain the symbols.
    """

    graph: Function
    inputs: dict[str, Input]
    subgraphs: dict[str, Function] = field(default_factory=dict)
    guards: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    prelude: tuple[str, ...] = ()
    stage: Stage = "dynamo"
    state: State = field(default_factory=State)

    @property
    def functions(self) -> list[Function]:
        return [*self.subgraphs.values(), self.graph]

    @property
    def all_nodes(self) -> list[Node]:
        return [node for function in self.functions for node in function.nodes]

    @property
    def attributes(self) -> list[str]:
        """The inputs that the graph reads as globals, like FX's `get_attr` nodes, rather than as parameters."""
        free = {name for function in self.functions for name in function.free}
        return [name for name in self.inputs if name in free]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: item for name, item in self.inputs.items() if isinstance(item, Tensor)}

    @property
    def given(self) -> dict[str, Tensor]:
        """The tensors that the graph reads as parameters or attributes, without those that they are made from."""
        names = {*self.graph.params, *self.attributes}
        return {name: tensor for name, tensor in self.tensors.items() if name in names}

    @property
    def symbols(self) -> dict[str, Symbol]:
        return {name: item for name, item in self.inputs.items() if isinstance(item, Symbol)}

    @property
    def device(self) -> str:
        """The accelerator that the case's inputs are on, or that its graph moves values to. `cpu` if there is none."""
        moved_to = (
            gpu for function in self.functions for node in function.nodes if (gpu := _gpu_named_by(node))
        )
        given = (tensor.device for tensor in self.tensors.values() if tensor.device != "cpu")
        return next(itertools.chain(given, moved_to), "cpu")

    @property
    def blobs(self) -> list[str]:
        stored = (item.pieces for item in self.inputs.values() if isinstance(item, Storage))
        return sorted({*(piece for pieces in stored for piece in pieces), *self.state.random_state.values()})

    @property
    def op_count(self) -> int:
        return sum(len(operations(function)) for function in self.functions)

    @property
    def tensor_bytes(self) -> int:
        """The size of the tensors that the graph is given, whether they are saved or generated."""
        return sum(math.prod(self.shape_of(tensor)) * tensor.item_bytes for tensor in self.given.values())

    @property
    def size_in_words(self) -> str:
        return f"{count(self.op_count, 'operation')}, {byte_size(self.tensor_bytes)}"

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        sizes = {name: symbol.value for name, symbol in self.symbols.items()}
        return tuple(int(evaluate(dim, sizes)) for dim in tensor.shape)

    def with_state(self, **changes: Any) -> "Case":
        return replace(self, state=replace(self.state, **changes))

    def with_inputs(self, changes: dict[str, Any]) -> "Case":
        return replace(self, inputs={**self.inputs, **changes})

    def with_function(self, function: Function) -> "Case":
        if function.name == self.graph.name:
            return replace(self, graph=function)
        return replace(self, subgraphs={**self.subgraphs, function.name: function})

    def map_nodes(self, change: Callable[[Node], Node]) -> "Case":
        functions = (replace(body, nodes=tuple(map(change, body.nodes))) for body in self.functions)
        return functools.reduce(Case.with_function, functions, self)


def operations(function: Function) -> list[Node]:
    """Returns the function's nodes, except those that only pick an item from a tuple."""
    tuples = {node.name for node in function.nodes if _gives_tuple(node)}
    return [node for node in function.nodes if picked_from(node) not in tuples]


def picked_from(node: Node) -> str | None:
    """Returns `x` if the node is a pick, which is `x[n]` with a constant integer `n`. Otherwise returns None."""
    if node.target == GETITEM and isinstance(node.args[0], Var) and type(node.args[1]) is int:
        return node.args[0].name
    return None


def _gives_tuple(node: Node) -> bool:
    # An ATen graph indexes tensors with `select`, so what it indexes with brackets is a tuple.
    return node.op in _TUPLE_OPS or node.target.startswith(_TUPLE_PREFIXES)


def _gpu_named_by(node: Node) -> str | None:
    """Returns the GPU that an operation puts its result on. Autocast names a device too, but uses none."""
    if node.target == ".cuda":
        return "cuda"
    named = leaves((node.kwargs.get("device"), node.args if node.op in ("to", "device_put") else ()))
    return next((item for item in named if isinstance(item, str) and item.startswith("cuda")), None)
