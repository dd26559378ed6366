"""Says which of two cases is simpler."""

import ast
from typing import NamedTuple

from torch_repro._case.settings import settings_of
from torch_repro._source import syntax
from torch_repro._source.case import SourceCase


class Complexity(NamedTuple):
    """Compared in this order. Each part comes before the next for the reason beside it."""

    # The reader has to take in every line.
    statements: int
    # A script with saved data needs a second file, and cannot be shared freely.
    saved_tensors: int
    # A private attribute or a special method is ours, and not how a person would write it.
    private_names: int
    nodes: int
    settings: int
    # Small sizes and numbers are easier to follow by hand.
    magnitude: int
    characters: int


def complexity(case: SourceCase) -> Complexity:
    nodes = list(syntax.walk(case.tree))
    numbers = [node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int]
    in_calls = [getattr(node, "attr", getattr(node, "id", "")) for node in syntax.walk(case.calls)]
    return Complexity(
        statements=sum(isinstance(node, ast.stmt) and not isinstance(node, ast.Pass) for node in nodes),
        saved_tensors=len(case.saved_tensors),
        private_names=sum(name.startswith("_") or name in ("vars", "stand_in") for name in in_calls),
        nodes=len(nodes),
        settings=len(settings_of(case.state)),
        magnitude=sum(map(abs, numbers)),
        characters=len(syntax.unparse(case.tree, origins=False)),
    )
