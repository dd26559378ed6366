"""Converts a script's `class Repro` to an FX graph by parsing it. Tracing would fold away what depends on no input."""

import ast
import builtins
import math
import re
import sys
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.parse_graph import FunctionParser, Refused, UndefinedName
from torch_repro._importing.sources import FIX_OR_CAPTURE
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import scripts
from torch_repro._torch.worker.importing.operators import with_current_operators
from torch_repro._torch.worker.importing.statements import Setup

_NUMBERS = {"inf": math.inf, "nan": math.nan}


def module_of(setup: Setup, lines: list[str], device: str | None) -> tuple[torch.fx.GraphModule, bool]:
    """Builds the GraphModule of a script's `class Repro`, and says whether its weights or constants are random.

    If `device` is given, they are all moved to it.
    """
    definition = setup.graph_definitions["Repro"]
    assert isinstance(definition, ast.ClassDef)
    methods = {item.name: item for item in definition.body if isinstance(item, ast.FunctionDef)}
    if "forward" not in methods:
        raise Refused(
            definition.lineno, "`Repro` has no `forward`: get the whole script, as this one is cut short"
        )
    root = torch.nn.Module()
    statements = methods["__init__"].body if "__init__" in methods else []
    torch.manual_seed(0)
    for statement in statements:
        if not (text := ast.unparse(statement)).startswith("super("):
            try:
                setup.run(statement, self=root)
            except Exception as error:
                raise Refused(
                    statement.lineno, f"`{text:.60}` fails with {error!r:.100}: {FIX_OR_CAPTURE}"
                ) from None
    if device:
        root.to(device)
    scripts.make_traceable(root)
    forward = methods["forward"]
    forward.name, forward.args.args = "graph", forward.args.args[1:]
    rewritten = _ForwardRewriter(root, setup.namespace, forward)
    known = {*dir(builtins), *setup.namespace}
    try:
        function = FunctionParser(known, set(rewritten.attributes), lines).parse(rewritten.function)
    except Refused as error:
        undefined = isinstance(error, UndefinedName)
        advice = "import it at the top of the script" if undefined else FIX_OR_CAPTURE
        if undefined and setup.failed_imports:
            advice = f"install what `{setup.failed_imports[-1]}` needs, or {advice}"
        raise Refused(error.line, f"{error}: {advice}") from None
    function = with_current_operators(function, lines, setup.failed_imports)
    module = Loaded(Case(function, {}), Blobs(()), setup.namespace).module(rewritten.attributes)
    for node in list(module.graph.nodes):
        node.meta.clear()
        callee = node.args[0] if node.op == "call_function" and node.target.__name__ == "call" else None
        if isinstance(callee, torch.fx.Node) and callee.op == "get_attr":
            node.op, node.target, node.args = "call_module", callee.target, node.args[1:]
            if not callee.users:
                module.graph.erase_node(callee)
    has_random_data = bool(list(root.parameters())) or any(
        re.search(r"torch\.rand(n|int)\(", ast.unparse(statement)) for statement in statements
    )
    return module, has_random_data


class _ForwardRewriter(ast.NodeTransformer):
    """Rewrites the code that FX prints for a graph into the straight-line code that the parser reads."""

    def __init__(self, root: torch.nn.Module, namespace: dict[str, Any], forward: ast.FunctionDef) -> None:
        self.attributes: dict[str, Any] = {}
        self._root, self._namespace = root, namespace
        stored = (n.id for n in ast.walk(forward) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        self._local = {*stored, *(param.arg for param in forward.args.args)}
        self.function: ast.FunctionDef = self.visit(forward)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        # FX frees values with `x = y = None`.
        is_free = isinstance(node.value, ast.Constant) and node.value.value is None and len(node.targets) > 1
        return None if is_free else self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        path = ast.unparse(node)
        if not re.fullmatch(r"self(\.\w+)+", path):
            return self.generic_visit(node)
        value: Any = self._root
        for part in path.split(".")[1:]:
            if (value := getattr(value, part, None)) is None:
                raise Refused(node.lineno, f"the script does not hold `{path}`: {FIX_OR_CAPTURE}")
        self.attributes[name := path.replace(".", "_")] = value
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in _NUMBERS and node.id not in self._local:
            return ast.copy_location(ast.Constant(_NUMBERS[node.id]), node)
        if node.id not in self._local and node.id not in self._namespace:
            # FX prints math.floor as `math_floor`, and torch's script forgets to define it.
            for cut in reversed([found.start() for found in re.finditer("_", node.id)]):
                if hasattr(owner := sys.modules.get(node.id[:cut]), name := node.id[cut + 1 :]) and owner:
                    self._namespace[node.id] = getattr(owner, name)
        return node
