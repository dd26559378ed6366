"""Makes the sizes of a case static or dynamic."""

from collections.abc import Collection
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, with_symbols
from torch_repro._case.graph import substitution
from torch_repro._case.inputs import Constant, Dim, Input, Size, Symbol, Tensor, rewrite_symbols


def with_static_sizes(case: Case, names: Collection[str]) -> Case:
    """Fixes these symbols at their present values. The graph is still passed each one, as a plain number."""
    values: dict[str, object] = {name: case.symbols[name].value for name in names}
    inputs = {
        name: Constant(values[name]) if name in values else with_symbols(item, values)
        for name, item in case.inputs.items()
    }
    guards = (rewrite_symbols(guard, values) for guard in case.guards)
    return replace(case, inputs=inputs, guards=tuple(guard for guard in guards if isinstance(guard, str)))


def specialized(case: Case, names: Collection[str]) -> Case:
    """Fixes these symbols at their present values and writes the numbers into the graph, as Dynamo specializes."""
    values = {name: case.symbols[name].value for name in names}
    case = with_static_sizes(case, names)
    graph = replace(case.graph, params=tuple(name for name in case.graph.params if name not in values))
    inputs = {name: item for name, item in case.inputs.items() if name not in values}
    return replace(case, graph=graph.map(substitution(values)), inputs=inputs)


def with_dynamic_sizes(case: Case) -> Case:
    """Makes the inputs' sizes dynamic. As in symbolic tracing, equal sizes share a symbol, and 0 and 1 stay fixed."""
    namer = Namer.beside(case)
    names = {s.value: name for name, s in case.symbols.items() if s.hint is None and not s.unbacked}

    def symbolic(dim: Dim) -> Dim:
        if isinstance(dim, str) or dim < 2:
            return dim
        if dim not in names:
            names[dim] = namer(f"s{len(names)}")
        return names[dim]

    changes: dict[str, Input] = {}
    for name in case.graph.params:
        match case.inputs[name]:
            case Tensor(role="") as tensor:
                changes[name] = replace(tensor, shape=tuple(map(symbolic, tensor.shape)))
            case Constant(value) if type(value) is int and value >= 2:
                changes[name] = Size(str(symbolic(value)))
    symbols = {name: Symbol(value) for value, name in names.items()}
    return replace(case, inputs={**symbols, **case.inputs, **changes})
