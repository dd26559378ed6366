"""Writes closures, and what a function holds besides its code."""

import contextlib
import dis
import types
from typing import Any

from torch_repro._torch.compat import compiled_calls
from torch_repro._torch.source.state.writer import Variable, Writer


def write_closure(writer: Writer, variable: Variable, function: types.FunctionType) -> None:
    factory, names = writer.definitions.factory(function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    values = dict.fromkeys(names)
    for name in names:
        # A variable that has not been assigned yet has an empty cell.
        with contextlib.suppress(ValueError):
            values[name] = cells[name].cell_contents
    targets = {
        name: f"{variable.name}.__closure__[{list(cells).index(name)}].cell_contents" for name in names
    }
    if not variable.is_made:
        # A function that one of the variables leads back to has to exist first.
        early = {name: None if _leads_to(value, function) else value for name, value in values.items()}
        codes = {name: writer.code_for(value, name) for name, value in early.items()}
        writer.make(variable, f"{factory}({', '.join(codes.values())})", "")
        variable.slots = {targets[name]: code for name, code in codes.items()}
        _share_cells(writer, variable.name, function)
    for name, value in values.items():
        writer.assign(variable, targets[name], value, name)
    write_function_state(writer, variable, function)


def _share_cells(writer: Writer, name: str, function: types.FunctionType) -> None:
    """Closures that were made together see each other's `nonlocal` assignments. Each factory makes cells of its own."""
    assigned = {item.argval for item in dis.get_instructions(function) if item.opname == "STORE_DEREF"}
    own, chosen = [], []
    for index, (variable, cell) in enumerate(
        zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    ):
        own.append(f"{name}.__closure__[{index}]")
        first, is_assigned = writer.cells.setdefault(id(cell), (own[-1], variable in assigned))
        chosen.append(first if is_assigned or variable in assigned else own[-1])
    if chosen != own:
        arguments = f"{name}.__code__, globals(), None, {name}.__defaults__, ({', '.join(chosen)},)"
        writer.lines.append(f"{name} = {writer.namespace.path(types.FunctionType)}({arguments})")


def write_function_state(writer: Writer, variable: Variable, function: types.FunctionType) -> None:
    """Writes what a `def` does not give a function: its attributes, and defaults that are not literals."""
    for name in ("__defaults__", "__kwdefaults__"):
        value = getattr(function, name) or ()
        if not all(map(writer.namespace.literal, value.values() if isinstance(value, dict) else value)):
            writer.assign(variable, f"{variable.name}.{name}", value, "defaults")
    for name, value in vars(function).items():
        if name.isidentifier() and not compiled_calls.is_dynamos_attribute(name):
            writer.assign(variable, f"{variable.name}.{name}", value, name)


def _leads_to(value: Any, function: types.FunctionType) -> bool:
    """Whether a closure's variable is another closure that holds this one."""
    cells = getattr(value, "__closure__", None) if isinstance(value, types.FunctionType) else None
    with contextlib.suppress(ValueError):
        return value is function or any(cell.cell_contents is function for cell in cells or ())
    return False
