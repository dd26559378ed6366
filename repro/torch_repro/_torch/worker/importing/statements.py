"""Runs what a script sets up, and none of what it then does with its graph."""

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
_HELD = ("Repro", "exported_program")
# Where 2022's scripts had these.
_OLD_MODULES = ("torchdynamo", "torchinductor")


class Setup:
    """`held` has the definitions of the graph, and `drivers` the statements that compile or call it."""

    def __init__(self, script: Script, reader: arguments.Reader, device: str | None) -> None:
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        self._file = module.__file__ = f"imported_{script.path.name}"
        linecache.cache[self._file] = (len(script.text), None, script.text.splitlines(True), self._file)
        self.namespace = vars(module)
        self.held: dict[str, ast.stmt] = {}
        self.drivers: list[ast.stmt] = []
        self.variables: dict[str, str] = {}
        self.settings: dict[str, Any] = {}
        self.notes: list[str] = []
        self._tainted: set[str] = set()
        self.failed_imports: list[str] = []
        self.tree = script.parse()
        if device:
            MoveToDevice(script.text, device).visit(self.tree)
        for statement in self.tree.body:
            self.namespace["rand_strided"] = reader.rand_strided
            try:
                self._take(statement, reader)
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

    def call(self, *names: str) -> ast.Call | None:
        """The drivers' first call of a function with one of these names."""
        calls = (part for driver in self.drivers for part in ast.walk(driver) if isinstance(part, ast.Call))
        return next((call for call in calls if ast.unparse(call.func).rpartition(".")[2] in names), None)

    def _take(self, statement: ast.stmt, reader: arguments.Reader) -> None:
        read = {part.id for part in ast.walk(statement) if isinstance(part, ast.Name)}
        match statement:
            case ast.ClassDef(name=name) | ast.Assign([ast.Name(name)]) if name in _HELD:
                self.held[name] = statement
                self._tainted.add(name)
            case _ if read & self._tainted:
                self.drivers.append(statement)
                self._tainted |= names_bound_by(statement) - {"args"}
            case ast.Assign([ast.Name(name)], ast.Constant(int(hint))) if arguments.SYMBOL.fullmatch(name):
                reader.hints[name] = hint
            case ast.FunctionDef(name="load_args"):
                self.run(arguments.with_sizes_as_text(statement))
            # They hold the writer's paths and even a pointer, so they are never set here.
            case ast.Assign([ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(name)))], value):
                self.variables[name] = str(self.evaluate(value))
            case ast.Expr(ast.Call(ast.Attribute(ast.Attribute(attr="environ")))):
                pass
            case ast.Expr(ast.Call(ast.Attribute(attr="load_config"))):
                self.notes.append("The script's pickled settings are of another torch, and were left out.")
            case ast.Assign([ast.Attribute() as target], value) if name := _setting(ast.unparse(target)):
                if settings.knows_setting(name):
                    self.settings[name] = self.evaluate(value)
                else:
                    self.notes.append(f"This torch has no setting `{name}`, so it was dropped.")
            case _:
                self.run(statement)


def _setting(path: str) -> str:
    owners = ((prefix, module + ".") for prefix, module in CONFIG_MODULES.items())
    return next(
        (f"{prefix}.{path.removeprefix(start)}" for prefix, start in owners if path.startswith(start)), ""
    )
