"""Parses the text of a repro.py into a case, without running any of it."""

import ast
import builtins
import re
import warnings
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.edit import SUBGRAPH_PREFIX, Namer, renamed
from torch_repro._case.parse_graph import FunctionParser, Refused
from torch_repro._case.parse_inputs import InputsParser
from torch_repro._errors import ReproError
from torch_repro._store import limits


def parse_case(source: str, path: object = "repro.py") -> Case:
    """Reads the graph, inputs and prelude of a repro.py. The caller adds the stage and state from the manifest."""
    module = parse_python(source, path)
    try:
        case = parse_module(module, source)
    except Refused as error:
        raise ReproError(f"{path}:{error.line}: {error}.") from None
    except RecursionError:
        raise ReproError(f"{path} is nested too deeply to read.") from None
    limits.GRAPH_NODES.check(len(case.all_nodes), path)
    return case


def parse_python(source: str, path: object) -> ast.Module:
    limits.check_source(source, path)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise ReproError(f"{path}:{error.lineno or 1} has a syntax error: {error.msg}.") from None
    except ValueError as error:
        raise ReproError(f"{path} has a syntax error: {error}.") from None
    except (RecursionError, MemoryError):
        raise ReproError(f"{path} is nested too deeply to read.") from None


def parse_module(module: ast.Module, source: str) -> Case:
    """Reads a case from the syntax tree of `source`, and raises `Refused` for what a repro may not contain."""
    lines = source.split("\n")
    definitions, imports, prelude = _sort_statements(module, lines)
    for name in ("graph", "inputs"):
        if name not in definitions:
            raise Refused(1, f"there is no function named `{name}`")
    known = {*dir(builtins), "v1", "math", "operator", "torch", *names_bound_by(module)} - set(definitions)
    inputs = InputsParser(known).parse(definitions.pop("inputs"))
    shared = {*inputs.attributes, *definitions} - {"graph"}
    functions = {name: FunctionParser(known, shared, lines).parse(tree) for name, tree in definitions.items()}
    graph = functions.pop("graph")
    if len(graph.params) != len(inputs.returned):
        raise Refused(
            definitions["graph"].lineno,
            f"`graph` takes {len(graph.params)} arguments, and `inputs` returns {len(inputs.returned)}",
        )
    case = Case(graph, inputs.declared, functions, tuple(inputs.guards), tuple(imports), tuple(prelude))
    return _bind(case, inputs.returned)


def _sort_statements(
    module: ast.Module, lines: list[str]
) -> tuple[dict[str, ast.FunctionDef], list[str], list[str]]:
    definitions, imports, prelude = {}, [], []
    for statement in module.body:
        match statement:
            case ast.FunctionDef(name=name) if name in ("graph", "inputs") or name.startswith(
                SUBGRAPH_PREFIX
            ):
                definitions[name] = statement
            case ast.Import(names=names) if not any(alias.asname for alias in names):
                imports += [alias.name for alias in names if alias.name not in ("torch", "math", "operator")]
            case ast.Expr(ast.Constant()) | ast.ImportFrom(module="torch_repro"):
                pass
            case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
                pass
            case _:
                prelude.append(statement_text(statement, lines))
    return definitions, imports, prelude


def statement_text(statement: ast.stmt, lines: list[str]) -> str:
    """Returns the source text of a top-level statement, with its decorators."""
    first = min(part.lineno for part in [statement, *getattr(statement, "decorator_list", [])])
    return "\n".join(lines[first - 1 : statement.end_lineno]).rstrip()


def names_bound_by(statement: ast.AST) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.alias(name=name, asname=alias):
            return {alias or name.partition(".")[0]}
        case ast.Name(id=name, ctx=ast.Store()):
            return {name}
    return {name for child in ast.iter_child_nodes(statement) for name in names_bound_by(child)}


def _bind(case: Case, returned: list[str]) -> Case:
    """Renames each parameter of the graph after the input that it receives. They may differ after a manual edit."""
    graph = case.graph
    if list(graph.params) == returned and not set(case.inputs) & {node.name for node in graph.nodes}:
        return case
    namer = Namer.beside(case)
    names = {
        node.name: namer(re.sub(r"_\d+$", "", node.name)) for node in graph.nodes if node.name in case.inputs
    }
    names |= dict(zip(graph.params, returned, strict=True))
    graph = renamed(Case(graph, {}), names).graph
    return replace(case, graph=replace(graph, params=tuple(dict.fromkeys(returned))))
