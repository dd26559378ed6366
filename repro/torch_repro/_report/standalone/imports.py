"""Writes the imports at the top of a script."""

import builtins
import itertools
import re
from collections.abc import Iterator

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names, global_names
from torch_repro._case.graph import Function, paths
from torch_repro._case.parse_graph import parse_argument
from torch_repro._case.printer import import_lines
from torch_repro._report.standalone import attention
from torch_repro._torch.compat import spelling

_STANDARD_MODULES = (
    "functools",
    "math",
    "multiprocessing",
    "operator",
    "os",
    "pathlib",
    "signal",
    "sys",
    "traceback",
)


def imports_text(case: Case, body: str) -> str:
    """Gives the import statements that `body`, the rest of the script, needs."""
    standard = standard_imports(body)
    named = [
        *(line for line in import_lines(case) if line not in standard and line != "import math"),
        *(f"import {module}" for module in _modules_without_import(case)),
        *(f"import {module}" for module in spelling.LAZY_MODULES if f"{module}." in body),
        *attention.import_lines(body),
    ]
    if "benchmark.Timer(" in body:
        named.append("from torch.utils import benchmark")
    if re.search(r"\bv1\.", body):
        named.append("from torch_repro import v1")
    return "\n\n".join("\n".join(lines) for lines in (standard, dict.fromkeys(named)))


def standard_imports(body: str) -> list[str]:
    return [f"import {name}" for name in _STANDARD_MODULES if re.search(rf"(?<![\w.]){name}\.", body)]


def _modules_without_import(case: Case) -> Iterator[str]:
    """Yields the modules that the case uses and does not import.

    A replay imports a dotted name by itself, so the search may have dropped an import that a script needs.
    """
    state = case.state
    settings = [state.backend, *state.options.values(), *state.settings.values()]
    code = [value["python"] for value in settings if isinstance(value, dict) and set(value) == {"python"}]
    defined = global_names(Case(Function("graph", (), (), ()), {}, prelude=case.prelude))
    known = {"torch", "v1", *_STANDARD_MODULES, *dir(builtins), *defined}
    for path in [*dotted_names(case), *paths([parse_argument(text) for text in code])]:
        # The module ends before the last name, or before a class.
        parts = list(itertools.takewhile(lambda part: not part[:1].isupper(), path.split(".")[:-1]))
        if parts and parts[0] not in known and not any(path.startswith(f"{name}.") for name in case.imports):
            yield ".".join(parts)
