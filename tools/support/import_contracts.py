"""A contract for import-linter, whose own contracts see torch as one module and cannot tell its private parts."""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class PrivateTorchApi(Contract):
    """No module outside `allowed_package` imports or names a part of torch that starts with an underscore."""

    allowed_package = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        root, *inner = str(self.allowed_package).split(".")
        package = Path(importlib.util.find_spec(root).origin).parent
        uses = [
            f"{path.relative_to(package.parent)}:{line} uses {name}"
            for path in sorted(package.rglob("*.py"))
            if not path.is_relative_to(package.joinpath(*inner))
            for line, name in private_uses(path.read_text(encoding="utf-8"))
        ]
        return ContractCheck(kept=not uses, metadata={"uses": uses})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for use in check.metadata["uses"]:
            output.print_error(use)


def private_uses(source: str) -> Iterator[tuple[int, str]]:
    """The line and the dotted name of each use of torch's private API in a module."""
    nodes = list(ast.walk(ast.parse(source)))
    imported: dict[str, str] = {}
    names = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                imported[alias.asname or alias.name] = prefix + alias.name
                names.append((node.lineno, prefix + alias.name))
    for node in nodes:
        if isinstance(node, ast.Attribute) and _is_private(node.attr):
            first, _, rest = ast.unparse(node).partition(".")
            names.append((node.lineno, f"{imported.get(first, first)}.{rest}"))
    for line, name in names:
        if name.startswith("torch.") and any(map(_is_private, name.split("."))):
            yield line, name


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")
