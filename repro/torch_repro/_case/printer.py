"""Prints a case as text. This is the one place that writes a graph as Python."""

import dataclasses
import json
import keyword
import math
import re
import sys
from typing import Any

from torch_repro._case import syntax
from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._case.graph import GETITEM, SETITEM, Build, Function, Node, Ref, Var
from torch_repro._case.inputs import (
    Constant,
    Dim,
    Full,
    Input,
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
)

_LAYOUT_KEYS = ("stride", "offset", "device", "requires_grad", "leaf", "role", "neg", "conj")


def print_case(case: Case, title: str = "") -> str:
    """Returns the text of the case's repro.py."""
    docstring = string(f"{title} Run: python repro.py".strip())[1:-1]
    head = "\n".join([f'"""{docstring}"""', "", *import_lines(case), "from torch_repro import v1"])
    functions = [print_function(function) for function in case.functions]
    main = 'if __name__ == "__main__":\n    v1.main(__file__)'
    return "\n\n\n".join([head, *case.prelude, *functions, _print_inputs(case), main]) + "\n"


def import_lines(case: Case) -> list[str]:
    """Returns the import statements of a repro.

    The user's modules are always imported, as they may register things. Standard modules are imported only if used.
    """
    dims = (dim for tensor in case.tensors.values() for dim in tensor.dims)
    named = {*dotted_names(case), *("math." for text in (*dims, *case.guards) if "math." in str(text))}
    hidden = {*syntax.BINARY, *syntax.UNARY, GETITEM, SETITEM}
    in_code = set(re.findall(r"(?<![\w.])\w+", "\n".join(case.prelude)))
    modules = {"torch"}
    for module in {*case.imports, "math", "operator"}:
        used = any(name.startswith(module + ".") for name in named - hidden)
        root = module.partition(".")[0]
        if used or root in in_code or root not in sys.stdlib_module_names:
            modules.add(module)
    ordered = sorted(modules, key=lambda name: (name not in sys.stdlib_module_names, name != "torch", name))
    return [f"import {module}" for module in ordered]


def print_function(function: Function, *, comments: bool = True) -> str:
    used = set(function.used)
    lines = [f"def {function.name}({', '.join(function.params)}):"]
    for node in function.nodes:
        assignment = f"{node.name} = " if node.name in used else ""
        call = print_call(node, as_statement=not assignment)
        lines.append(f"    {assignment}{call}{_comment(node) if comments else ''}")
    return "\n".join([*lines, f"    return {expression(function.result)}"])


def print_call(node: Node, *, as_statement: bool = False) -> str:
    target, args = node.target, node.args
    if target.startswith("."):
        return f"{_atom(args[0])}{target}({_arguments(args[1:], node.kwargs)})"
    if target in syntax.BINARY and len(args) == 2:
        left, right = _atom(args[0], signed=target != "operator.pow"), _atom(args[1], signed=True)
        return f"{left} {syntax.BINARY[target][1]} {right}"
    if target in syntax.UNARY and isinstance(args[0], Var):
        return f"{syntax.UNARY[target][1]}{args[0].name}"
    if target == GETITEM:
        return f"{_atom(args[0])}[{_index(args[1])}]"
    if target == SETITEM and as_statement:
        return f"{_atom(args[0])}[{_index(args[1])}] = {expression(args[2])}"
    if target == "getattr" and len(args) == 2 and isinstance(args[0], Var) and _is_name(args[1]):
        return f"{args[0].name}.{args[1]}"
    return f"{target}({_arguments(args, node.kwargs)})"


def expression(argument: Any) -> str:
    match argument:
        case Var(name) | Ref(name):
            return name
        case Build(callee, args, kwargs):
            return f"{callee}({_arguments(args, kwargs)})"
        case str():
            return string(argument)
        case float() if not math.isfinite(argument):
            return f'float("{argument}")'
        case complex():
            return f"complex({_arguments((argument.real, argument.imag), {})})"
        case tuple():
            return _tuple([expression(item) for item in argument])
        case list():
            return f"[{_arguments(argument, {})}]"
        case dict():
            return "{" + ", ".join(f"{expression(k)}: {expression(v)}" for k, v in argument.items()) + "}"
        case slice():
            return f"slice({_arguments((argument.start, argument.stop, argument.step), {})})"
    return "..." if argument is ... else repr(argument)


def string(text: str) -> str:
    """Returns the text as a double-quoted Python literal on one line."""
    escaped = (json.dumps(char)[1:-1] if char in '"\\' else _printable(char) for char in text)
    return f'"{"".join(escaped)}"'


def dims(values: tuple[Dim, ...]) -> str:
    return _tuple([str(value) for value in values])


def _printable(char: str) -> str:
    return char if char.isprintable() else ascii(char)[1:-1]


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _arguments(args: Any, kwargs: dict[str, Any]) -> str:
    named = (
        f"{key}={expression(value)}" if _is_name(key) else f"**{expression({key: value})}"
        for key, value in kwargs.items()
    )
    return ", ".join([*map(expression, args), *named])


def _atom(argument: Any, *, signed: bool = False) -> str:
    text = expression(argument)
    return f"({text})" if not signed and (text[0] == "-" or text[0].isdigit()) else text


def _index(index: Any) -> str:
    def part(item: Any) -> str:
        if not isinstance(item, slice):
            return expression(item)
        bounds = (item.start, item.stop) if item.step is None else (item.start, item.stop, item.step)
        return ":".join("" if bound is None else expression(bound) for bound in bounds)

    return _tuple([part(item) for item in index])[1:-1] if isinstance(index, tuple) and index else part(index)


def _comment(node: Node) -> str:
    function = f"({node.function})" if node.source and node.function else ""
    text = " ".join(filter(None, [node.source, function, node.module and f"in {node.module}"]))
    return "  # " + "".join(map(_printable, text)) if text else ""


def _print_inputs(case: Case) -> str:
    lines = [f"global {', '.join(case.attributes)}"] if case.attributes else []
    lines += [f"{name} = {_declaration(item)}" for name, item in case.inputs.items()]
    lines += [f"make.require({guard})" for guard in case.guards]
    lines.append(f"return [{', '.join(case.graph.params)}]")
    return "\n    ".join(["def inputs(make):", *lines])


def _declaration(item: Input) -> str:
    match item:
        case Symbol():
            given = {key: value for key, value in dataclasses.asdict(item).items() if value is not None}
            return f"make.symbol({_arguments([given.pop('value')], given)})"
        case Storage(pieces, nbytes):
            return f"make.storage({_arguments(pieces, {'nbytes': nbytes})})"
        case Size(text):
            return text
        case Constant(value):
            return expression(value)
    return _tensor(item)


def _tensor(tensor: Tensor) -> str:
    shape = dims(tensor.shape)
    match tensor.data:
        case Stored(name) | ViewOf(name):
            parts = [name, shape]
        case Randn(seed):
            parts = [shape, f"seed={seed}"]
        case Randint(low, high, seed):
            parts = [str(low), str(high), shape, f"seed={seed}"]
        case Full(value):
            parts = [shape, expression(value)]
        case Literal(values):
            parts = [expression(values), shape]
        case Wrapper(cls, inner, context):
            parts = [*map(expression, (cls, inner, context)), shape]
    plain = Tensor(tensor.data, tensor.shape)
    if tensor.dtype != plain.dtype:
        parts.append(f"dtype=torch.{tensor.dtype}")
    # A symbolic size is a string that holds an expression, so it is printed without quotes.
    printers: dict[str, Any] = {"stride": dims, "offset": str}
    for key in _LAYOUT_KEYS:
        if (value := getattr(tensor, key)) != getattr(plain, key):
            parts.append(f"{key}={printers.get(key, expression)(value)}")
    return f"make.{syntax.MAKERS[type(tensor.data)]}({', '.join(parts)})"
