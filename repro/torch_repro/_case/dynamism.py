"""A case with every size dynamic, or none."""

from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, with_symbols
from torch_repro._case.inputs import Constant, Dim, Input, Size, Symbol, Tensor


def with_static_sizes(case: Case) -> Case:
    values: dict[str, object] = {name: symbol.value for name, symbol in case.symbols.items()}
    inputs = {
        name: Constant(item.value) if isinstance(item, Symbol) else with_symbols(item, values)
        for name, item in case.inputs.items()
    }
    return replace(case, inputs=inputs, guards=())


def with_dynamic_sizes(case: Case) -> Case:
    """As in torch's symbolic tracing, equal sizes share a symbol, and 0 and 1 stay fixed."""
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
