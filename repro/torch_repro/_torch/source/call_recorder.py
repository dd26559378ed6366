"""Records the calls of one compiled function as a case."""

import ast
import contextlib
import copy
import inspect
import random
import sys
import textwrap
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_repro._source import syntax
from torch_repro._source.case import CALLS, COMPILE, SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import State
from torch_repro._torch.case.user_code import UnsavableError
from torch_repro._torch.compat import tensors
from torch_repro._torch.source.definitions import Definitions
from torch_repro._torch.source.state.closures import write_function_state
from torch_repro._torch.source.state.objects import StateWriter, TooMuchState
from torch_repro._torch.source.state.writer import Variable, Variables, copy_of

# A call may leave this changed too.
_GRAD_MODE = "torch.is_grad_enabled()"


class CallRecorder:
    """Builds a case call by call. Recording one reads the program's objects, and changes none."""

    def __init__(self) -> None:
        self.definitions = Definitions()
        self._variables: Variables = {}
        self._lines: list[str] = []
        # These undo, before the first call, what the statements of later calls do to the definitions.
        self._resets: dict[str, str] = {}

    def branch(self) -> "CallRecorder":
        """Returns a recorder with the calls so far, whose further calls this one does not get."""
        other = copy.copy(self)
        other._variables, other._lines, other._resets = (
            copy_of(self._variables),
            [*self._lines],
            {**self._resets},
        )
        return other

    def record(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], blobs: Blobs) -> None:
        """Adds a call that is about to be made. After an UnsavableError, the recorder cannot be used again."""
        modes = _modes()
        writer = StateWriter(self.definitions, self._variables, blobs)
        try:
            with contextlib.closing(writer), tensors.unobserved(), warnings.catch_warnings(action="ignore"):
                call, observed = self._call(writer, function, args, kwargs)
                observed += self._outside_state(writer)
        except (TooMuchState, RecursionError) as error:
            raise UnsavableError(
                str(error)
                if error.args and isinstance(error, TooMuchState)
                else "its state is nested too deeply"
            ) from None
        statement = f"yield {', '.join([call, *dict.fromkeys(observed), _GRAD_MODE])}"
        self._lines += [*writer.lines, f"with {', '.join(modes)}:\n    {statement}" if modes else statement]

    def _call(
        self, writer: StateWriter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[str, list[str]]:
        is_plain = isinstance(function, types.FunctionType | types.MethodType)
        callee = writer.code_for(function, function.__name__.strip("<>") if is_plain else "model")
        for value in (*args, *kwargs.values()):
            # An argument is often a new list with the id of the last one, which the replay may have changed since.
            if type(value) in (list, dict, set) and id(value) in self._variables:
                self._variables[id(value)].content = "unknown"
        names = [*_parameter_names(function), *["argument"] * len(args)]
        positional = [writer.code_for(value, name) for name, value in zip(names, args, strict=False)]
        keywords = {name: writer.code_for(value, name) for name, value in kwargs.items()}
        arguments = ", ".join([*positional, *(f"{name}={code}" for name, code in keywords.items())])
        # Of a tuple or a method, the variables inside are what can change.
        made = {variable.name for variable in self._variables.values() if variable.is_for is not bool}
        codes = [*positional, *keywords.values(), callee]
        observed = [
            name for code in codes for name in syntax.names_read(syntax.expression(code)) if name in made
        ]
        return f"{COMPILE}({callee})({arguments})", observed

    def _outside_state(self, writer: StateWriter) -> list[str]:
        """Writes the globals and the attributes of classes and functions, and returns those that a call may change."""
        uses, done = self.definitions.uses, set[str]()
        outside = self._variables.setdefault(0, Variable("", bool, is_made=True))
        while True:
            writer.write_definitions()
            variables = [name for name in uses.variables if name not in done]
            functions = [item for item in uses.functions if item.path not in done]
            done.update(variables, (item.path for item in functions))
            for name in variables:
                module, original = uses.variables[name]
                if original in module:
                    writer.assign(outside, name, module[original], original)
            for item in functions:
                variable = self._variables.setdefault(id(item), Variable(item.path, bool, is_made=True))
                write_function_state(writer, variable, item.function)
                self._swapped_code(writer, variable, item.function, item.code)
            if not (writer.finish() or variables or functions or self.definitions.finish()):
                break
        functions = [item for item in uses.functions if self._variables[id(item)].slots]
        paths = [*outside.slots, *(path for item in functions for path in self._variables[id(item)].slots)]
        return [path for path in paths if not path.endswith("__code__")]

    def _swapped_code(
        self, writer: StateWriter, variable: Variable, function: types.FunctionType, first: types.CodeType
    ) -> None:
        """A hot reloader gives a function new code, and keeps the function."""
        target = f"{variable.name}.__code__"
        if function.__code__ is not first or target in variable.slots:
            if target not in self._resets:
                self._resets[target] = self.definitions.code_object(function, first)
            variable.slots[target] = self.definitions.code_object(function, function.__code__)
            writer.lines.append(f"{target} = {variable.slots[target]}")

    def case(self, state: State) -> SourceCase:
        namespace, uses = self.definitions.namespace, self.definitions.uses
        lines = [f"global {', '.join(uses.variables)}"] if uses.variables else []
        lines += ["torch.manual_seed(0)", f"{namespace.path(random)}.seed(0)"]
        if (
            "numpy.random" in sys.modules
            and namespace.imports_from("numpy")
            and self.definitions.is_mentioned("random")
        ):
            lines.append(f"{namespace.path(sys.modules['numpy.random'])}.seed(0)")
        lines += [f"{path}.cache_clear()" for path in uses.caches]
        lines += [f"{target} = {code}" for target, code in self._resets.items()]
        body = textwrap.indent("\n".join([*lines, *self._lines]), "    ")
        tree = namespace.module(syntax.parse(f"def {CALLS}({COMPILE}):\n{body}").body[0])
        # A custom operator is registered as for a graph: by importing its module, or by a copy of the main script's.
        code = self.definitions.operators.code
        start = sum(isinstance(statement, syntax.IMPORTS) for statement in tree.body)
        copied = [text for text in code.prelude if not text.startswith("from __future__")]
        tree.body[start:start] = ast.parse(
            "\n".join([*(f"import {name}" for name in code.imports), *copied])
        ).body
        return SourceCase(syntax.unparse(tree), state)


def _parameter_names(function: Any) -> list[str]:
    target = type(function).forward if isinstance(function, torch.nn.Module) else function
    with contextlib.suppress(TypeError, ValueError):
        parameters = list(inspect.signature(target).parameters.values())[target is not function :]
        return [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
    return []


def _modes() -> list[str]:
    """Returns the context managers that give this thread's grad mode and autocast."""
    modes = ["torch.inference_mode()"] if torch.is_inference_mode_enabled() else []
    modes += [] if modes or torch.is_grad_enabled() else ["torch.no_grad()"]
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return modes + [f"torch.autocast({device!r}, {torch.get_autocast_dtype(device)})" for device in devices]
