"""Writes a graph as a short Python function."""

import re
from collections.abc import Sequence

from torch_repro._case import syntax
from torch_repro._case.graph import Function, Node, Ref, Var, leaves, map_leaves, substitution
from torch_repro._case.printer import expression, print_call

_WIDTH = 72


def function_text(function: Function, opening: Sequence[str] = (), *, frees: bool = False) -> str:
    """Gives the source of a function, in which a result that only the next line reads is inlined there.

    That keeps the order of side effects. `opening` has the statements that come before the function's own. With
    `frees`, each value is freed after its last use, as it is in a graph.
    """
    reads = [
        leaf.name
        for leaf in leaves([[(n.args, n.kwargs) for n in function.nodes], function.result])
        if isinstance(leaf, Var)
    ]
    waiting: list[Node] = []

    def inline_operands(node: Node) -> Node:
        while waiting and reads.count(waiting[-1].name) == 1 and waiting[-1].name in node.operands:
            # Python evaluates from the left, so only the last of the waiting operands may move in.
            if [name for name in node.operands if name in {n.name for n in waiting}][-1] != waiting[-1].name:
                break
            merged = node.map(substitution({waiting[-1].name: _inline(waiting[-1])}))
            if len(print_call(merged)) > _WIDTH or node.target == "operator.setitem":
                break
            node = merged
            waiting.pop()
        return node

    for node in function.nodes:
        waiting.append(inline_operands(node))
    returned = inline_operands(Node("", "", (function.result,))).args[0]
    lines = [
        *opening,
        *(
            f"{node.name} = {print_call(node)}" if node.name in reads else _statement(node)
            for node in waiting
        ),
    ]
    text = expression(map_leaves(returned, _without_parentheses))
    several = isinstance(returned, tuple) and len(returned) > 1
    if returned is not None or not lines:
        lines.append(f"return {text[1:-1] if several else text}")
    if frees:
        lines = _freeing(lines, [node.name for node in waiting if node.name in reads])
    return "\n    ".join([f"def {function.name}({', '.join(function.params)}):", *lines])


def _freeing(lines: list[str], names: list[str]) -> list[str]:
    """Deletes each of these variables after the last line that mentions it."""
    last = {word: number for number, line in enumerate(lines) for word in re.findall(r"(?<![\w.])\w+", line)}
    freeing = []
    for number, line in enumerate(lines):
        dead = [name for name in names if last[name] == number < len(lines) - 1]
        freeing += [line, f"del {', '.join(dead)}"] if dead else [line]
    return freeing


def _statement(node: Node) -> str:
    match node.target, node.args:
        case "setattr", (Var(owner), str(attribute), value) if attribute.isidentifier():
            return f"{owner}.{attribute} = {expression(value)}"
    return print_call(node, as_statement=True)


def _inline(node: Node) -> Ref:
    text = print_call(node)
    return Ref(f"({text})" if node.target in (*syntax.BINARY, *syntax.UNARY) else text)


def _without_parentheses(leaf: object) -> object:
    # An inlined operator comes in parentheses, which a return value does not need.
    if isinstance(leaf, Ref) and leaf.path.startswith("("):
        depths = [
            leaf.path[: n + 1].count("(") - leaf.path[: n + 1].count(")") for n in range(len(leaf.path))
        ]
        return Ref(leaf.path[1:-1]) if depths.index(0) == len(depths) - 1 else leaf
    return leaf
