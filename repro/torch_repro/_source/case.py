"""The case of a failure that has no graph: Python code, and the calls that show the failure.

Its text is a module. The function `calls(compile)` sets up the state, and makes each call in this form:

    yield compile(model)(batch), batch, model, COUNTS

The first item is the call's result. The others are objects that the call may change. A replay runs `calls` with and
without `torch.compile`, and compares what it yields.
"""

import ast
import functools
import math
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from torch_repro._errors import ReproError
from torch_repro._source import syntax
from torch_repro._store.blobs import check_digest
from torch_repro._store.code_digest import is_docstring
from torch_repro._store.manifest import State
from torch_repro._words import count

CALLS, COMPILE = "calls", "compile"
SAVED_TENSOR, STAND_IN = "v1.saved_tensor", "v1.stand_in"
# In `State.backend`, this stands for `torch.export.export`. `State.options` then has its keyword arguments.
EXPORT = "export"

_SEEDING = {
    "torch": r"\btorch\.manual_seed\(",
    "random": r"(?<![\w.])random\w*\.seed\(",
    "numpy": r"\.random\.seed\(",
}
_IMPORT_V1 = "from torch_repro import v1"
_MAIN = 'if __name__ == "__main__":\n    v1.main(__file__)\n'


@dataclass(frozen=True)
class SavedTensor:
    """One call of `v1.saved_tensor`, with its arguments. `keywords` has the text of each."""

    call: ast.Call
    digests: tuple[str, ...]
    shape: tuple[int, ...]
    keywords: dict[str, str]

    @property
    def dtype(self) -> str:
        return self.keywords.get("dtype", "torch.float32")

    @property
    def nbytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (max(int(bits[0]) // 8, 1) if bits else 1)


@dataclass(frozen=True)
class SourceCase:
    """`text` is repro.py as `syntax.unparse` prints it, without its docstring and the lines that make it a command."""

    text: str
    state: State
    stage: Literal["source"] = "source"

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached trees are far larger than the text.
        return SourceCase, (self.text, self.state)

    @functools.cached_property
    def tree(self) -> ast.Module:
        """The parsed text. It is shared, so change only copies of it."""
        return syntax.parse(self.text)

    @property
    def calls(self) -> ast.FunctionDef:
        return next(
            item for item in self.tree.body if isinstance(item, ast.FunctionDef) and item.name == CALLS
        )

    @property
    def definitions_text(self) -> str:
        """The user's code alone, without the state of the calls and the lines that it came from."""
        body = [
            item for item in self.tree.body if item is not self.calls and not isinstance(item, syntax.IMPORTS)
        ]
        return "\n".join(map(ast.unparse, body))

    @property
    def compiled_calls(self) -> list[ast.Call]:
        """Each `compile(function)(arguments)` in `calls`."""
        return [node for node in syntax.walk(self.calls) if isinstance(node, ast.Call) and callee_of(node)]

    @property
    def seeded(self) -> tuple[str, ...]:
        """The libraries whose global random number generator `calls` seeds."""
        code = ast.unparse(self.calls)
        return tuple(library for library, seeding in _SEEDING.items() if re.search(seeding, code))

    @functools.cached_property
    def saved_tensors(self) -> list[SavedTensor]:
        found = []
        for node in syntax.walk(self.tree):
            match node:
                case ast.Call(ast.Attribute(ast.Name("v1"), "saved_tensor"), [blobs, shape], keywords):
                    digests = ast.literal_eval(blobs)
                    found.append(
                        SavedTensor(
                            node,
                            (digests,) if isinstance(digests, str) else tuple(digests),
                            tuple(ast.literal_eval(shape)),
                            {str(item.arg): ast.unparse(item.value) for item in keywords},
                        )
                    )
        return found

    @property
    def blobs(self) -> list[str]:
        return list(dict.fromkeys(digest for tensor in self.saved_tensors for digest in tensor.digests))

    @property
    def tensor_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.saved_tensors)

    @property
    def device(self) -> str:
        """The device of the calls' state. The user's code may name CUDA in a branch that never runs."""
        return "cuda" if "device='cuda" in ast.unparse(self.calls) else "cpu"

    def device_used(self, *, has_gpu: bool) -> str:
        """Also counts the tensors that the user's code may put on a GPU, if the process has one."""
        return "cuda" if has_gpu and "cuda" in self.text else self.device

    @property
    def imports(self) -> list[str]:
        """The modules that are imported at the top level."""
        names = [
            statement.module if isinstance(statement, ast.ImportFrom) else alias.name
            for statement in self.tree.body
            if isinstance(statement, syntax.IMPORTS)
            for alias in statement.names
        ]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def libraries(self) -> list[str]:
        """The packages that it imports besides torch and the standard library."""
        packages = dict.fromkeys(name.partition(".")[0] for name in self.imports)
        return [name for name in packages if name != "torch" and name not in sys.stdlib_module_names]

    @property
    def line_count(self) -> int:
        return sum(map(bool, self.text.split("\n")))

    @property
    def op_count(self) -> int:
        """There is no graph, so there are no operations. `line_count` is the measure of its size."""
        return 0

    @property
    def size_in_words(self) -> str:
        return count(self.line_count, "line")

    def with_tree(self, tree: ast.Module) -> "SourceCase":
        return SourceCase(syntax.unparse(tree), self.state)

    def on_device(self, device: str) -> "SourceCase":
        """Moves the saved tensors. A device that the code itself names stays."""
        edits: dict[ast.AST, ast.AST] = {}
        for call in (tensor.call for tensor in self.saved_tensors):
            keywords = [item for item in call.keywords if item.arg != "device"]
            edits[call] = ast.Call(
                call.func, call.args, [*keywords, ast.keyword("device", ast.Constant(device))]
            )
        return self.with_tree(syntax.edited(self.tree, edits))

    def with_state(self, **changes: Any) -> "SourceCase":
        return SourceCase(self.text, replace(self.state, **changes))


def callee_of(node: ast.AST) -> ast.expr | None:
    """Returns `function` if the node is `compile(function)(arguments)`."""
    match node:
        case ast.Call(ast.Call(ast.Name("compile"), [function], [])):
            return function
    return None


def print_source_case(case: SourceCase, title: str) -> str:
    """Gives the text of repro.py."""
    imports = [statement for statement in case.tree.body if isinstance(statement, syntax.IMPORTS)]
    rest = [statement for statement in case.tree.body if statement not in imports]
    tree = ast.Module([*imports, *ast.parse(_IMPORT_V1).body, *rest], [])
    return f'"""{title}"""\n\n{syntax.with_double_quotes(syntax.unparse(tree))}\n\n{_MAIN}'


def parse_source_case(source: str, state: State, path: Path | str = "repro.py") -> SourceCase:
    """Reads repro.py. None of its code runs."""
    try:
        tree = syntax.parse(source)
    except (SyntaxError, ValueError) as error:
        raise ReproError(f"{path} is not valid Python: {error}.") from None
    ours = (_IMPORT_V1, ast.unparse(ast.parse(_MAIN)))
    dropped: syntax.Edits = {
        statement: []
        for statement in syntax.statements_in(tree)
        if is_docstring(statement) or (statement in tree.body and ast.unparse(statement) in ours)
    }
    case = SourceCase(syntax.unparse(syntax.edited(tree, dropped)), state)
    if not makes_calls(case):
        raise ReproError(
            f"{path} needs a function `calls(compile)` that yields the result of `compile(function)(arguments)`, "
            "and uses `compile` in no other way."
        )
    try:
        digests = case.blobs
    except (ValueError, TypeError):
        raise ReproError(
            f"In {path}, the digest and the shape of each {SAVED_TENSOR} must be literals."
        ) from None
    for digest in digests:
        check_digest(digest, path)
    return case


def makes_calls(case: SourceCase) -> bool:
    """Whether the case has its `calls`. A compiled function that leaked from there would differ from eager's."""
    if not any(isinstance(item, ast.FunctionDef) and item.name == CALLS for item in case.tree.body):
        return False
    uses = syntax.names_read(case.calls).count(COMPILE)
    yields = any(isinstance(node, ast.Yield) for node in syntax.walk(case.calls))
    takes_compile = [arg.arg for arg in syntax.parameters_of(case.calls.args)] == [COMPILE]
    return yields and takes_compile and 0 < uses == len(case.compiled_calls)
