"""Takes the user's values out of a case, and keeps its failure."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from torch_repro._case.case import Case
from torch_repro._case.edit import without_unused
from torch_repro._case.graph import Node, leaves
from torch_repro._case.inputs import Stored, ViewOf
from torch_repro._case.outside import is_custom_operator
from torch_repro._case.stand_ins import with_generated_data
from torch_repro._case.trace import Opaque, Plain, Trace, Value
from torch_repro._failures.failure import Failure
from torch_repro._reduce.graph.domain import GraphProblem
from torch_repro._reduce.graph.oracle import GraphOracle
from torch_repro._reduce.graph.synthetic_values import is_synthetic, synthetic_values
from torch_repro._search.domain import PendingReplay, SearchStopped

# These give numbers that describe a tensor, and not what it holds.
_SHAPE_OPS = frozenset(
    [
        "dim",
        "element_size",
        "getattr",
        "len",
        "ndimension",
        "nelement",
        "numel",
        "size",
        "storage_offset",
        "stride",
    ]
)
_READING_OPS = frozenset(
    ["item", "tolist", "_local_scalar_dense", "float", "int", "complex", "sym_float", "sym_int"]
)
RANDOM_STATE = "the random state"


@dataclass
class NumberHidingOracle:
    """Hides the numbers that come out of tensors, as from `.item()`, so that no pass writes one into the graph."""

    inner: GraphOracle

    @property
    def width(self) -> int:
        return self.inner.width

    def ask(self, case: Case) -> PendingReplay:
        return self.inner.ask(case)

    def trace(self, case: Case) -> Trace | None:
        if not (trace := self.inner.trace(case)):
            return None
        hidden: dict[str, Value] = {}
        for node in case.graph.nodes:
            value = trace.values.get(node.name, Opaque())
            is_derived = _reads_data(node, trace) or not hidden.keys().isdisjoint(node.operands)
            if is_derived and any(map(_is_number, trace.parts(node.name))):
                hidden[node.name] = _without_numbers(value)
        return replace(trace, values=trace.values | hidden)

    def aten_cases(self, case: Case) -> list[Case]:
        # A backward graph is given such a number as an input.
        return [] if may_read_numbers(case) else self.inner.aten_cases(case)


def may_read_numbers(case: Case) -> bool:
    """Whether the graph may take a number out of a tensor, as far as its text shows."""
    return any(node.op in _READING_OPS or is_custom_operator(node.target) for node in case.all_nodes)


def numbers_in(case: Case) -> set[str]:
    """Returns the numeric constants in the graph and its subgraphs, as text."""
    arguments = [[(node.args, node.kwargs) for node in f.nodes] for f in case.functions]
    found = leaves([arguments, [function.result for function in case.functions]])
    return {repr(leaf) for leaf in found if type(leaf) in (int, float, complex)}


def private_parts(case: Case) -> list[str]:
    """Names the tensors whose values are, or were computed from, the user's, and the random state if it is saved."""
    tensors = [name for name, tensor in case.tensors.items() if not is_synthetic(case, tensor)]
    return [*tensors, RANDOM_STATE] if case.state.random_state else tensors


def with_synthetic_values(problem: GraphProblem, case: Case, expected: Failure) -> Case:
    """Replaces as many of the user's values as the failure and the budget allow. `private_parts` says what is left."""
    with contextlib.suppress(SearchStopped):
        while found := _first_failing(problem, _candidates(case), expected):
            case = found
    return case


def _first_failing(problem: GraphProblem, cases: Iterable[Case], expected: Failure) -> Case | None:
    with contextlib.closing(problem.verdicts(cases, lambda case: case, expected)) as verdicts:
        return next((case for case, verdict in verdicts if verdict.value == "reproduced"), None)


def _candidates(case: Case) -> Iterator[Case]:
    """Yields cases that each have fewer private parts than `case`."""
    names = [name for name in private_parts(case) if name != RANDOM_STATE]
    if case.state.random_state:
        yield case.with_state(random_state={})
    # The tensors take turns, so that a tensor that needs odd values does not hold up the others.
    singles = (_synthetic_variants(case, [name], same_seed=False) for name in names)
    yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*singles)))
    if len(names) > 1:
        # The bug may need two tensors to be equal, or of one scale.
        for same_seed in (True, False):
            yield from _synthetic_variants(case, names, same_seed=same_seed)


def _synthetic_variants(case: Case, names: list[str], *, same_seed: bool) -> Iterator[Case]:
    """Yields the case with these tensors set to each of their synthetic values in turn.

    Tensors that share a storage are replaced together, and stay aliased.
    """
    storages = {data.storage for name in names if isinstance(data := case.tensors[name].data, Stored)}
    generated = with_generated_data(case, storages)
    choices = {
        name: synthetic_values(generated, tensor, 0 if same_seed else seed)
        for seed, (name, tensor) in enumerate(generated.tensors.items())
        if (name in names or repr(tensor) != repr(case.tensors.get(name)))
        and not isinstance(tensor.data, ViewOf)
    }
    for step in range(max(map(len, choices.values()))):
        chosen = {name: values[step % len(values)] for name, values in choices.items()}
        changes = {name: replace(generated.tensors[name], data=data) for name, data in chosen.items()}
        yield without_unused(generated.with_inputs(changes))


def _reads_data(node: Node, trace: Trace) -> bool:
    describes = node.op in _SHAPE_OPS or node.op.removeprefix("sym_") in _SHAPE_OPS
    # An ATen operator that gives tensors gives only their sizes beside them.
    gives_sizes = node.target.startswith("torch.ops.aten.") and trace.has_tensor(node.name)
    reads = any(trace.has_tensor(name) or trace.is_opaque(name) for name in node.operands)
    return reads and not (describes or gives_sizes)


def _is_number(value: Value) -> bool:
    return isinstance(value, Plain) and type(value.value) in (int, float, complex)


def _without_numbers(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_without_numbers, value))
    return Opaque() if _is_number(value) else value
