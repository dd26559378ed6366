"""Activates our hooks in a Python process of the user's program, once it has imported torch's compiler."""

import importlib.abc
import importlib.machinery
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from torch_repro._location import TOOLCHAIN_PROGRAMS_VARIABLE


def install(modules: list[str]) -> None:
    """Arranges for the `activate()` of each module to be called, in this order.

    Importing the compiler now would cost every process seconds, and miss variables that the program sets first.
    """

    def activate() -> None:
        for module in modules:
            importlib.import_module(module).activate()

    _leave_another_pythons_compiler()
    sys.meta_path.insert(0, _AfterCompilerImport(activate))


def _leave_another_pythons_compiler() -> None:
    """Only a toolchain's own Python has the C++ runtime that its compiler's kernels need. Any other uses the host's."""
    programs = os.environ.get(TOOLCHAIN_PROGRAMS_VARIABLE)
    if not programs or os.path.dirname(os.path.realpath(sys.executable)) == programs:
        return
    os.environ["PATH"] = os.pathsep.join(entry for entry in os.get_exec_path() if entry != programs)
    for variable in ("CC", "CXX"):
        if os.path.dirname(os.environ.get(variable, "")) == programs:
            del os.environ[variable]


class _AfterCompilerImport(importlib.abc.MetaPathFinder):
    """An import hook that runs an action once torch's compiler has been imported.

    It waits for the outermost import of a torch module to end, since torch's modules import each other in cycles.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action: Callable[[], None] | None = action
        self._depth = 0
        self._lock = threading.Lock()

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not self._action or name.partition(".")[0] != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and isinstance(loader := spec.loader, importlib.machinery.SourceFileLoader):
            loader.exec_module = lambda module: self._execute(loader, module)  # type: ignore[method-assign]
        return spec

    def _execute(self, loader: Any, module: Any) -> None:
        del loader.exec_module
        with self._lock:
            self._depth += 1
        try:
            loader.exec_module(module)
        finally:
            with self._lock:
                self._depth -= 1
        with self._lock:
            ready = not self._depth and not {"torch._dynamo", "torch._inductor"}.isdisjoint(sys.modules)
            action, self._action = (self._action, None) if ready else (None, self._action)
        if action:
            # Python binds a submodule to its parent only after we return, and the action may need that sooner.
            parent, _, child = module.__name__.rpartition(".")
            if parent:
                setattr(sys.modules[parent], child, sys.modules[module.__name__])
            action()
