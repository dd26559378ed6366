"""Converts a script's `load_args` or `args` to input declarations. Only saved storages are ever allocated."""

import ast
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, renamed
from torch_repro._case.graph import Build
from torch_repro._case.inputs import (
    Constant,
    Dim,
    Input,
    Size,
    Storage,
    Stored,
    Symbol,
    Tensor,
    evaluate,
    extent,
    symbols_in,
)
from torch_repro._case.parse_graph import Refused
from torch_repro._case.parser import parse_module, parse_python
from torch_repro._case.printer import print_case
from torch_repro._case.stand_ins import with_generated_data
from torch_repro._errors import ReproError
from torch_repro._importing.sources import FIX_OR_CAPTURE
from torch_repro._store.blobs import Blobs
from torch_repro._store.limits import PastLimit
from torch_repro._store.repro import STORAGES
from torch_repro._torch.case.save import save_storage
from torch_repro._torch.compat import scripts

SYMBOL = re.compile(r"[su]\d+")

_WITHOUT_DATA = "--no-save-dir imports it with random data"
# The value of a symbol that the script leaves unset.
_DEFAULT_SIZE = 8
# The SymPy functions that torch prints in sizes, each with its Python equivalent.
_SYMPY_FUNCTIONS = {
    "Max": "max({all})",
    "Min": "min({all})",
    "Abs": "abs({0})",
    "Mod": "({0}) % ({1})",
    "PythonMod": "({0}) % ({1})",
    "FloorDiv": "({0}) // ({1})",
    "CleanDiv": "({0}) // ({1})",
    "IntTrueDiv": "({0}) / ({1})",
    "FloatTrueDiv": "({0}) / ({1})",
    "PowByNatural": "({0}) ** ({1})",
    "ToFloat": "float({0})",
    "CeilToInt": "math.ceil({0})",
    "ceiling": "math.ceil({0})",
    "FloorToInt": "math.floor({0})",
    "floor": "math.floor({0})",
    "TruncToInt": "math.trunc({0})",
}


class _SympyToPython(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (template := _SYMPY_FUNCTIONS.get(ast.unparse(node.func))):
            return node
        operands = [ast.unparse(operand) for operand in node.args]
        return ast.parse(template.format(*operands, all=", ".join(operands)), mode="eval").body


class _SizesToStrings(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        is_size = isinstance(node, ast.Name | ast.BinOp | ast.UnaryOp) or (
            isinstance(node, ast.Call) and ast.unparse(node.func) in _SYMPY_FUNCTIONS
        )
        if is_size and any(isinstance(n, ast.Name) and SYMBOL.fullmatch(n.id) for n in ast.walk(node)):
            return ast.copy_location(ast.Constant(ast.unparse(_SympyToPython().visit(node))), node)
        return self.generic_visit(node)


def with_sizes_as_text(function: ast.FunctionDef) -> ast.stmt:
    """Rewrites each symbolic size in `load_args` as a string.

    A script binds its symbols to plain numbers, so evaluating the sizes would lose which of them are dynamic.
    """
    return cast(ast.stmt, _SizesToStrings().visit(function))


@dataclass(eq=False)
class _Argument:
    declared: Input

    def requires_grad_(self, value: bool = True) -> "_Argument":
        assert isinstance(self.declared, Tensor)
        return _Argument(replace(self.declared, requires_grad=value))


class Reader:
    """Records a script's inputs, standing in for the InputReader that torch passes to `load_args`.

    Saved storages are looked for in `save_dirs`.
    """

    def __init__(self, blobs: Blobs) -> None:
        self.hints: dict[str, int] = {}
        self.save_dirs: list[Path] = []
        self.arguments: list[Input] = []
        self.notes: list[str] = []
        self.missing: list[str] = []
        self._blobs = blobs
        self._storages: dict[str, tuple[Dim, Storage | None, str]] = {}

    def storage(self, storage_hash: str | None, nbytes: Dim, *, device: Any = None, **_: Any) -> str:
        name = f"buf{len(self._storages)}"
        self._storages[name] = (nbytes, self._load_saved(storage_hash, nbytes), str(device or "cpu"))
        return name

    def tensor(self, storage: str, shape: Any, stride: Any = None, **metadata: Any) -> _Argument:
        requires_grad = bool(metadata.get("requires_grad"))
        tensor = Tensor(
            Stored(storage),
            tuple(shape),
            str(metadata.get("dtype") or torch.float32).removeprefix("torch."),
            None if stride is None else tuple(stride),
            metadata.get("storage_offset") or 0,
            self._storages[storage][2],
            requires_grad,
            leaf=bool(metadata.get("is_leaf")) or not requires_grad,
            neg=bool(metadata.get("neg")),
            conj=bool(metadata.get("conj")),
        )
        self.arguments.append(tensor)
        return _Argument(tensor)

    def symint(self, val: Dim | None, *, expr: str | None = None) -> None:
        size = ast.unparse(_SympyToPython().visit(ast.parse(expr, mode="eval"))) if expr else val
        if isinstance(size, str) and SYMBOL.fullmatch(size) and isinstance(val, int):
            self.hints[size] = val
        self.arguments.append(Size(size) if isinstance(size, str) and symbols_in(size) else Constant(val))

    def const(self, name: str) -> None:
        self.arguments.append(Constant(None))

    def unsupported(self, name: str) -> None:
        self.notes.append(f"torch could not write the argument {name}, so None is passed instead.")
        self.const(name)

    opaque = unsupported

    def generator(self, device_type: str, device_index: int | None) -> None:
        self.arguments.append(Constant(Build("torch.Generator", (device_type,))))

    def rand_strided(self, size: Any, stride: Any, dtype: Any = None, device: Any = None) -> _Argument:
        name = self.storage(None, extent(size, stride, 0) * (dtype or torch.float32).itemsize, device=device)
        return self.tensor(name, size, stride, dtype=dtype, is_leaf=True)

    def record_args(self, args: Any) -> None:
        """Records the `args` list of a script that was written before torch had `load_args`."""
        if not all(isinstance(arg, _Argument | int | float | None) for arg in args):
            raise ReproError(f"its `args` are not made by rand_strided: {FIX_OR_CAPTURE}")
        self.arguments = [arg.declared if isinstance(arg, _Argument) else Constant(arg) for arg in args]

    def declare(self, case: Case) -> Case:
        """Returns the case with the recorded arguments declared as the inputs of its graph."""
        symbols = self._symbols()
        sizes = {name: symbol.value for name, symbol in symbols.items()}
        reserved = {*symbols, *self._storages}
        namer = Namer([*reserved, *case.inputs, *(node.name for node in case.graph.nodes)])
        case = renamed(case, {name: namer(name) for name in sorted(reserved)})
        storages = {
            name: saved or Storage((), int(evaluate(nbytes, sizes)))
            for name, (nbytes, saved, _) in self._storages.items()
        }
        given = dict(zip(case.graph.params, self.arguments, strict=True))
        attributes = {name: item for name, item in case.inputs.items() if name not in given}
        self.missing = [name for name, (_, saved, _) in self._storages.items() if not saved]
        if self.missing:
            self.notes.append(
                f"No saved data was found for {len(self.missing)} of the {len(storages)} storages of its inputs, "
                "so those are random data."
            )
        case = replace(case, inputs={**symbols, **attributes, **storages, **given})
        source = print_case(case)
        try:
            # Parsing the printed case validates the inputs.
            parse_module(parse_python(source, "The imported graph"), source)
        except Refused as error:
            has_advice = isinstance(error.__cause__, PastLimit)
            raise ReproError(error.reason if has_advice else f"{error.reason}: {FIX_OR_CAPTURE}") from None
        return with_generated_data(case, self.missing)

    def _symbols(self) -> dict[str, Symbol]:
        """Returns the symbols that the arguments use, with their values, and makes each storage's size a number.

        Older scripts name symbols and never set them. Each value then comes as an int argument before the symbol's use.
        """
        hints, unclaimed_ints, named = dict(self.hints), [], []
        for position, item in enumerate(self.arguments):
            if isinstance(item, Constant) and type(item.value) is int:
                unclaimed_ints.append((position, item.value))
            if not isinstance(item, Tensor | Size):
                continue
            dims = item.dims if isinstance(item, Tensor) else [item.expression]
            named += symbols_in(*dims)
            for name in (name for name in symbols_in(*dims) if name not in hints):
                if unclaimed_ints and name[0] == "s":
                    int_position, hints[name] = unclaimed_ints.pop(0)
                    self.arguments[int_position] = Size(name)
                else:
                    hints[name] = _DEFAULT_SIZE
                    self.notes.append(f"The script gives {name} no value, so {_DEFAULT_SIZE} is used.")
        for name, (nbytes, saved, device) in self._storages.items():
            # A storage's size may have a symbol of its own, which the graph knows nothing of.
            known = {symbol: hints.get(symbol, _DEFAULT_SIZE) for symbol in symbols_in(nbytes)}
            self._storages[name] = (evaluate(nbytes, known), saved, device)
        return {name: Symbol(hints[name], unbacked=True if name[0] == "u" else None) for name in named}

    def _load_saved(self, digest: str | None, nbytes: Dim) -> Storage | None:
        if digest is None:
            return None
        if not re.fullmatch(r"[0-9a-f]{1,128}", digest):
            raise ReproError(f"{digest!r:.80} is not a digest, so it names no storage: {_WITHOUT_DATA}")
        files = (folder / digest for root in self.save_dirs for folder in (root / STORAGES, root))
        if not (file := next((file for file in files if os.path.isfile(file)), None)):
            return None
        try:
            storage = scripts.load_storage(file)
        except Exception:
            raise ReproError(
                f"its storage {file} is damaged, or is not one that torch saved: {_WITHOUT_DATA}"
            ) from None
        if isinstance(nbytes, int) and storage.nbytes() != nbytes:
            raise ReproError(
                f"its storage {file} has {storage.nbytes()} bytes, and not {nbytes}: {_WITHOUT_DATA}"
            )
        return save_storage(storage, self._blobs)
