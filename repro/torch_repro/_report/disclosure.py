"""Lists what a scrubbed result still reveals about the user's program, for them to read before they share it."""

from collections.abc import Iterable
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._case.graph import leaves
from torch_repro._case.inputs import Constant, Size, Wrapper
from torch_repro._case.outside import is_custom_operator
from torch_repro._case.printer import expression
from torch_repro._case.settings import needs_of
from torch_repro._failures.kinds import KINDS
from torch_repro._reduce.graph.scrubbing import numbers_in
from torch_repro._reduce.source.scrubbing import what_it_holds
from torch_repro._source.case import SourceCase
from torch_repro._store.manifest import Manifest

# The keys of the JSON, each with its heading in the terminal.
HEADINGS = {
    "code": "code copied into repro.py",
    "imports": "imports",
    "names": "names of your functions, classes and custom operators",
    "backend": "the backend",
    "settings": "settings",
    "strings": "strings in the graph",
    "numbers": "numbers in the graph",
    "sizes": "sizes",
    "error": "the error",
    "check_str": "the text of --check-str",
    "labels": "labels in the build file",
}

_BUILTIN_BACKENDS = ("inductor", "eager", "aot_eager", "aot_eager_decomp_partition", "cudagraphs")
_PUBLIC_ROOTS = (
    "torch",
    "operator",
    "math",
    "v1",
    "getattr",
    "len",
    "abs",
    "min",
    "max",
    "int",
    "float",
    "bool",
)
# Every program has these numbers, and the search makes sizes this small.
_PLAIN_NUMBERS = ("-1", "0", "1", "2", "0.0", "1.0")
_SMALL_SIZE = 8


def disclosure(case: Case | SourceCase, manifest: Manifest) -> dict[str, list[str]]:
    """Gives what the case and its manifest reveal, under the keys of `HEADINGS`. Empty keys are left out."""
    if isinstance(case, SourceCase):
        rest = {"code": ["all of repro.py"], "settings": needs_of(case.state), "error": [manifest.summary]}
        rest["check_str"] = [manifest.check_str] if manifest.check_str else []
        return {key: items for key, items in (what_it_holds(case) | rest).items() if items}
    state, signature = case.state, manifest.signature
    input_constants = list(leaves([_constants_in(item) for item in case.inputs.values()]))
    arguments = [[(node.args, node.kwargs) for node in f.nodes] for f in case.functions]
    constants = [*leaves([arguments, [function.result for function in case.functions]]), *input_constants]
    numbers = numbers_in(case) | {
        repr(item) for item in input_constants if type(item) in (int, float, complex)
    }
    sizes = {size for tensor in case.tensors.values() for size in case.shape_of(tensor)}
    sizes |= {n for symbol in case.symbols.values() for n in vars(symbol).values() if type(n) is int}
    formulas = [item.expression for item in case.inputs.values() if isinstance(item, Size)]
    backend = state.backend["python"] if isinstance(state.backend, dict) else state.backend
    found: dict[str, Iterable[str]] = {
        "code": case.prelude,
        "imports": [*case.imports, *manifest.imports],
        "names": [
            *(
                name
                for name in dotted_names(case)
                if is_custom_operator(name) or name.split(".")[0] not in _PUBLIC_ROOTS
            ),
            *(frame for frame in signature.frames if not frame.startswith("torch/")),
        ],
        "backend": [] if backend in _BUILTIN_BACKENDS else [backend],
        "settings": needs_of(case.with_state(backward=False).state),
        "strings": [expression(item) for item in constants if isinstance(item, str | bytes)],
        "numbers": sorted(numbers.difference(_PLAIN_NUMBERS)),
        "sizes": [*(str(size) for size in sorted(sizes) if abs(size) > _SMALL_SIZE), *formulas, *case.guards],
        "error": [] if KINDS[manifest.kind].is_wrong_result or not signature.type else [manifest.summary],
        "check_str": [manifest.check_str] if manifest.check_str else [],
    }
    return {key: unique for key, items in found.items() if (unique := list(dict.fromkeys(items)))}


def disclosure_lines(kept: dict[str, list[str]]) -> list[str]:
    lines = ["It still holds the following. Read it before you share it:"] if kept else []
    for key, items in kept.items():
        # A definition is known by its first line, and the file has the rest.
        shown = [item.partition("\n")[0] + " ..." if "\n" in item else item for item in items]
        separator = "; " if key in ("code", "settings") else ", "
        lines.append(f"  {HEADINGS[key]}: {separator.join(shown)}")
    return lines


def _constants_in(declared: object) -> Any:
    if isinstance(declared, Constant):
        return declared.value
    data = getattr(declared, "data", None)
    return [list(data.inner), data.context] if isinstance(data, Wrapper) else []
