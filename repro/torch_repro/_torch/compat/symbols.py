"""Reads the symbolic sizes of a traced graph, as Python expressions."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter


@dataclass(frozen=True)
class SymbolFacts:
    hint: int | None
    low: int | None
    high: int | None


def example_of(node: torch.fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def size_expression(size: Any) -> int | str:
    if not isinstance(size, torch.SymInt):
        return int(size)
    expression = size.node.expr
    return int(expression) if expression.is_number else _print(expression)


def hint_of(size: torch.SymInt) -> int | None:
    """Returns the example value of a symbolic size, or None if it depends on data.

    Calling int() on the size would specialize the symbol, and change what is compiled.
    """
    return None if size.node.hint is None else int(size.node.hint)


def _print(expression: Any) -> str:
    text = str(PythonPrinter().doprint(expression))
    return text.replace("torch.sym_float", "float").replace("torch.sym_", "")


def facts_of(sizes: list[Any]) -> tuple[dict[str, SymbolFacts], list[str]]:
    """Returns the hint and range of each symbol in these sizes, and the guards that involve no other symbols."""
    nodes = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    if not nodes:
        return {}, []
    shape_env = nodes[0].shape_env
    hints = getattr(shape_env, "backed_var_to_val", None) or shape_env.var_to_val
    symbols = {symbol for node in nodes for symbol in node.expr.free_symbols}
    facts = {}
    for symbol in sorted(symbols, key=str):
        bounds = shape_env.var_to_range[symbol]
        low, high = (int(end) if end.is_Integer else None for end in (bounds.lower, bounds.upper))
        hint = int(hints[symbol]) if symbol in hints else None
        facts[str(symbol)] = SymbolFacts(hint, None if low == 2 else low, high)
    guards = []
    for guard in shape_env.guards:
        condition = shape_env.replace(guard.expr)
        if condition.free_symbols and condition.free_symbols <= symbols:
            # A guard that cannot be printed as Python is added again when a replay traces the graph.
            with contextlib.suppress(Exception):
                guards.append(_print(condition))
    return facts, list(dict.fromkeys(guards))
