"""Runs a script's imports and other setup code, but no statement that compiles or calls its graph."""

import ast
import linecache
import sys
import types
from typing import Any

from torch_repro._case.parser import names_bound_by
from torch_repro._failures import messages
from torch_repro._importing.devices import MoveToDevice
from torch_repro._importing.sources import Script
from torch_repro._torch.compat import settings
from torch_repro._torch.compat.spelling import CONFIG_MODULES
from torch_repro._torch.worker.importing import arguments

# What multiprocessing calls a main script that it imports. Code from it is copied into a repro, not imported.
_MODULE = "__mp_main__"
_GRAPH_NAMES = ("Repro", "exported_program")
# Scripts from 2022 import Dynamo and Inductor under these names.
_OLD_MODULES = ("torchdynamo", "torchinductor")


class Setup:
    """Runs a script's top-level setup statements, and collects the rest without running them.

    graph_definitions: the statements that define `Repro` or `exported_program`, by name.
    graph_uses: the statements that depend on those, such as the ones that compile or call the graph.
    variables, settings: the environment variables and torch config values that the script sets.
    """

    def __init__(self, script: Script, reader: arguments.Reader, device: str | None) -> None:
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        self._file = module.__file__ = f"imported_{script.path.name}"
        linecache.cache[self._file] = (len(script.text), None, script.text.splitlines(True), self._file)
        self.namespace = vars(module)
        self.graph_definitions: dict[str, ast.stmt] = {}
        self.graph_uses: list[ast.stmt] = []
        self.variables: dict[str, str] = {}
        self.settings: dict[str, Any] = {}
        self.notes: list[str] = []
        self._graph_dependent: set[str] = set()
        self.failed_imports: list[str] = []
        self.tree = script.parse()
        if device:
            MoveToDevice(script.text, device).visit(self.tree)
        for statement in self.tree.body:
            self.namespace["rand_strided"] = reader.rand_strided
            try:
                self._run_or_collect(statement, reader)
            except (Exception, SystemExit) as error:
                reason = messages.first_line(f"{type(error).__name__}: {error}")
                if not any(name in reason for name in _OLD_MODULES) and "cuda" not in ast.unparse(statement):
                    self.notes.append(f"Line {statement.lineno} of the script was left out ({reason}).")
                    if isinstance(statement, ast.Import | ast.ImportFrom):
                        self.failed_imports.append(ast.unparse(statement))

    def evaluate(self, tree: ast.expr) -> Any:
        return eval(compile(ast.Expression(tree), self._file, "eval"), self.namespace)

    def run(self, statement: ast.stmt, /, **local: Any) -> None:
        module = ast.fix_missing_locations(ast.Module([statement], []))
        exec(compile(module, self._file, "exec"), self.namespace, local or None)

    def call(self, name: str) -> ast.Call | None:
        """Returns the first call in `graph_uses` of a function with this name."""
        calls = (part for use in self.graph_uses for part in ast.walk(use) if isinstance(part, ast.Call))
        return next((call for call in calls if ast.unparse(call.func).rpartition(".")[2] == name), None)

    def _run_or_collect(self, statement: ast.stmt, reader: arguments.Reader) -> None:
        names_used = {part.id for part in ast.walk(statement) if isinstance(part, ast.Name)}
        match statement:
            case ast.ClassDef(name=name) | ast.Assign([ast.Name(name)]) if name in _GRAPH_NAMES:
                self.graph_definitions[name] = statement
                self._graph_dependent.add(name)
            case _ if names_used & self._graph_dependent:
                self.graph_uses.append(statement)
                self._graph_dependent |= names_bound_by(statement) - {"args"}
            case ast.Assign([ast.Name(name)], ast.Constant(int(hint))) if arguments.SYMBOL.fullmatch(name):
                reader.hints[name] = hint
            case ast.FunctionDef(name="load_args"):
                self.run(arguments.with_sizes_as_text(statement))
            # These variables hold paths of the machine that wrote the script, and even a pointer, so none is set.
            case ast.Assign([ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(name)))], value):
                self.variables[name] = str(self.evaluate(value))
            case ast.Expr(ast.Call(ast.Attribute(ast.Attribute(attr="environ")))):
                pass
            case ast.Expr(ast.Call(ast.Attribute(attr="load_config"))):
                self.notes.append(
                    "The script's pickled settings are specific to the torch that wrote it, so they were left out."
                )
            case ast.Assign([ast.Attribute() as target], value) if name := _setting_name(ast.unparse(target)):
                if settings.knows_setting(name):
                    self.settings[name] = self.evaluate(value)
                else:
                    self.notes.append(f"This torch has no setting `{name}`, so it was dropped.")
            case _:
                self.run(statement)


def _setting_name(path: str) -> str:
    owners = ((prefix, module + ".") for prefix, module in CONFIG_MODULES.items())
    return next(
        (f"{prefix}.{path.removeprefix(start)}" for prefix, start in owners if path.startswith(start)), ""
    )
