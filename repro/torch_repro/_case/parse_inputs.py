"""Reads `inputs(make)`."""

import ast
import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

from torch_repro._case.edit import Namer
from torch_repro._case.graph import Build, Ref, Var
from torch_repro._case.inputs import (
    Constant,
    Data,
    Dim,
    Full,
    Input,
    Literal,
    Randint,
    Randn,
    Size,
    Storage,
    Stored,
    Symbol,
    Tensor,
    ViewOf,
    Wrapper,
    dense_strides,
    evaluate,
    extent,
    symbols_in,
)
from torch_repro._case.parse_graph import ArgumentParser, Refused
from torch_repro._errors import ReproError
from torch_repro._store import limits
from torch_repro._store.blobs import check_digest

_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
_DTYPE = re.compile(r"bool|q?u?int\d+(x\d)?|bits\w+|b?float(16|32|64)|float[48]_e\w+|b?complex(32|64|128)")
_FLAGS = {"device": str, "requires_grad": bool, "leaf": bool, "role": str, "neg": bool, "conj": bool}
_SIZE_FUNCTION = re.compile(
    r"max|min|abs|int|float|round|math\.(floor|ceil|trunc|sqrt|log2|pow|gcd|a?(sin|cos|tan)h?)"
)
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.IfExp)
_MOST_BITS = 1024


@dataclass
class Declarations:
    declared: dict[str, Input] = field(default_factory=dict)
    attributes: list[str] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)


class _Makers:
    """The methods of `make`, as the parser evaluates them. They are part of the format: see docs/format.md."""

    def __init__(self, declared: dict[str, Input]) -> None:
        self._declared = declared

    def symbol(self, value: int, **facts: Any) -> Symbol:
        _require(all(isinstance(fact, int) for fact in (value, *facts.values())), "it takes whole numbers")
        return Symbol(value, **facts)

    def storage(self, *pieces: str, nbytes: int) -> Storage:
        _require(type(nbytes) is int and nbytes >= 0, "`nbytes` must be a whole number")
        for piece in pieces:
            check_digest(piece)
        limits.TENSOR_BYTES.check(nbytes, "this storage")
        return Storage(pieces, nbytes)

    def tensor(self, storage: Var, shape: Any, **layout: Any) -> Tensor:
        _require(self._is(storage, Storage), "its first argument must come from make.storage")
        return self._tensor(Stored(storage.name), shape, **layout)

    def view(self, base: Var, shape: Any, **layout: Any) -> Tensor:
        _require(self._is(base, Tensor), "its first argument must be a tensor")
        return self._tensor(ViewOf(base.name), shape, **layout)

    def randn(self, shape: Any, seed: int = 0, **layout: Any) -> Tensor:
        _require(type(seed) is int, "`seed` must be a whole number")
        return self._tensor(Randn(seed), shape, **layout)

    def randint(self, low: int, high: int, shape: Any, seed: int = 0, **layout: Any) -> Tensor:
        whole = all(type(number) is int for number in (low, high, seed))
        _require(whole and low < high, "it takes whole numbers, and the first must be below the second")
        return self._tensor(Randint(low, high, seed), shape, **layout)

    def full(self, shape: Any, value: Any, **layout: Any) -> Tensor:
        return self._tensor(Full(value), shape, **layout)

    def ones(self, shape: Any, **layout: Any) -> Tensor:
        return self.full(shape, 1, **layout)

    def zeros(self, shape: Any, **layout: Any) -> Tensor:
        return self.full(shape, 0, **layout)

    def literal(self, values: Any, shape: Any, **layout: Any) -> Tensor:
        return self._tensor(Literal(values), shape, **layout)

    def subclass(self, cls: Ref, inner: dict[str, Var], context: Any, shape: Any, **layout: Any) -> Tensor:
        return self._tensor(Wrapper(cls, inner, context), shape, **layout)

    def _is(self, argument: Any, kind: type) -> bool:
        return isinstance(argument, Var) and isinstance(self._declared[argument.name], kind)

    def _tensor(
        self, data: Data, shape: Any, dtype: Any = None, stride: Any = None, offset: Any = 0, **flags: Any
    ) -> Tensor:
        _require(
            dtype is None or isinstance(dtype, Ref), "`dtype` must be a torch dtype, such as torch.float32"
        )
        name = dtype.path.removeprefix("torch.") if dtype else "float32"
        _require(bool(_DTYPE.fullmatch(_DTYPE_ALIASES.get(name, name))), f"torch.{name} is not a dtype")
        match flags.get("device"):
            case Build("torch.device", (str(device),)):
                flags["device"] = device
        for key, value in flags.items():
            _require(key in _FLAGS, f"it takes no `{key}`")
            _require(type(value) is _FLAGS[key], f"`{key}` must be a {_FLAGS[key].__name__}")
        strides = None if stride is None else self._dims(stride)
        layout = (self._dims(shape), _DTYPE_ALIASES.get(name, name), strides, *self._dims([offset]))
        tensor = Tensor(data, *layout, **flags)  # type: ignore[arg-type]
        self._check_bounds(tensor)
        return tensor

    def _dims(self, values: Any) -> tuple[Dim, ...]:
        def dim(value: Any) -> Dim:
            value = self._declared[value.name] if self._is(value, Size) else value
            if isinstance(value, Size):
                return value.expression
            _require(self._is(value, Symbol) or type(value) is int, "sizes must be whole numbers or symbols")
            return value.name if isinstance(value, Var) else int(value)

        _require(isinstance(values, tuple | list), "a shape or stride must be a tuple")
        return tuple(map(dim, values))

    def _reach(self, tensor: Tensor) -> int:
        """Returns the number of bytes from the start of a tensor's storage to the end of its last element."""
        sizes = {name: self._declared[name].value for name in symbols_in(*tensor.dims)}  # type: ignore[union-attr]
        shape = [evaluate(dim, sizes) for dim in tensor.shape]
        stride = (
            dense_strides(shape) if tensor.stride is None else [evaluate(d, sizes) for d in tensor.stride]
        )
        offset = evaluate(tensor.offset, sizes)
        _require(len(stride) == len(shape), "`stride` and the shape differ in length")
        _require(min([*shape, *stride, offset]) >= 0, "a size, stride or offset is negative")
        return extent(shape, stride, offset) * tensor.item_bytes

    def _capacity(self, item: Input) -> int:
        if isinstance(item, Storage):
            return item.nbytes
        assert isinstance(item, Tensor)
        match item.data:
            case Stored(name) | ViewOf(name):
                return self._capacity(self._declared[name])
        return self._reach(item)

    def _check_bounds(self, tensor: Tensor) -> None:
        reach, capacity = self._reach(tensor), self._capacity(tensor)
        limits.TENSOR_BYTES.check(capacity, "this tensor")
        _require(reach <= capacity, f"the view reaches byte {reach:,}, outside its storage of {capacity:,}")


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


class InputsParser(ArgumentParser):
    def __init__(self, known: set[str]) -> None:
        super().__init__(known)
        self._found = Declarations()
        self._makers = _Makers(self._found.declared)

    def parse(self, tree: ast.FunctionDef) -> Declarations:
        self._namer = Namer(part.id for part in ast.walk(tree) if isinstance(part, ast.Name))
        for statement in tree.body:
            match statement:
                case ast.Global(names):
                    self._found.attributes += names
                case ast.Assign([ast.Name(name)], value) if name not in self.scope:
                    self._declare(name, value)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name("make"), "require"), [condition])):
                    self._found.guards.append(self._size(condition).expression)
                case ast.Return(ast.List(items) | ast.Tuple(items)):
                    self._found.returned = [self._name(item) for item in items]
                case ast.Expr(ast.Constant()) | ast.Pass():
                    pass
                case _:
                    raise Refused(
                        statement.lineno, "`inputs` may only assign each name once, and return a list"
                    )
        self._found.attributes = [name for name in self._found.attributes if name in self.scope]
        return self._found

    def computed(self, tree: ast.expr) -> Any:
        return Var(self._name(tree)) if _maker(tree) else self._size(tree)

    def path(self, tree: ast.expr) -> str | None:
        return None if ast.unparse(tree).partition(".")[0] == "make" else super().path(tree)

    def _name(self, tree: ast.expr) -> str:
        if isinstance(tree, ast.Name) and tree.id in self.scope:
            return tree.id
        return self._declare(self._namer("arg"), tree)

    def _declare(self, name: str, tree: ast.expr) -> str:
        value = self._make(tree) if isinstance(tree, ast.Call) and _maker(tree) else self.argument(tree)
        if isinstance(value, Var) and isinstance(self._found.declared[value.name], Symbol):
            value = Size(value.name)
        self._found.declared[name] = value if isinstance(value, Input) else Constant(value)
        self.scope[name] = Var(name)
        return name

    def _make(self, call: ast.Call) -> Any:
        name = _maker(call)
        if name.startswith("_") or not hasattr(self._makers, name):
            offered = ", ".join(name for name in vars(_Makers) if not name.startswith("_"))
            raise Refused(call.lineno, f"there is no make.{name}, only {offered}")
        args, kwargs = self.arguments(call)
        try:
            return getattr(self._makers, name)(*args, **kwargs)
        except (TypeError, ValueError, ArithmeticError, ReproError) as error:
            reason = str(error).rpartition("() ")[2].rstrip(".")
            raise Refused(call.lineno, reason, f"make.{name}") from error

    def _size(self, tree: ast.expr) -> Size:
        """Reads an arithmetic expression over symbols, which is kept as text."""
        text = ast.unparse(tree)
        symbols = {name: self._found.declared.get(name) for name in symbols_in(text)}
        if _is_arithmetic(
            tree, {name: item.value for name, item in symbols.items() if isinstance(item, Symbol)}
        ):
            return Size(text)
        raise Refused(
            tree.lineno, f"`{text:.60}` is not a constant, a size or a call of `make`, as an input must be"
        )


def _is_arithmetic(tree: ast.expr, sizes: dict[str, int]) -> bool:
    """Whether an expression is safe to evaluate as a size: only arithmetic, and no huge power or shift.

    Sizes are evaluated as they are parsed, so nothing else may be in one.
    """
    match tree:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Name(name):
            return name in sizes
        case ast.Attribute(ast.Name("math"), "inf" | "nan"):
            return True
        case ast.Call(callee, args, []) if _SIZE_FUNCTION.fullmatch(ast.unparse(callee)):
            return all(_is_arithmetic(argument, sizes) for argument in args)
    operands = [child for child in ast.iter_child_nodes(tree) if isinstance(child, ast.expr)]
    if not isinstance(tree, _OPERATORS) or not all(_is_arithmetic(item, sizes) for item in operands):
        return False
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Pow | ast.LShift):
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            base, power = (abs(evaluate(ast.unparse(item), sizes)) for item in operands)
            return bool(base < 2**_MOST_BITS and power <= _MOST_BITS)
        return False
    return True


def _maker(tree: ast.expr) -> str:
    match tree:
        case ast.Call(ast.Attribute(ast.Name("make"), name)):
            return name
    return ""
