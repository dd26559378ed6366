"""Passes that remove a name: a parameter, a variable or a function."""

import ast

from torch_repro._reduce.source.view import Proposals, SourceView
from torch_repro._source import syntax
from torch_repro._source.case import callee_of


def _functions(view: SourceView) -> list[ast.FunctionDef]:
    return [node for node in view.nodes if isinstance(node, ast.FunctionDef) and node is not view.case.calls]


def _calls_of(view: SourceView, function: ast.FunctionDef) -> list[ast.Call]:
    """Returns the calls that may reach a function, going by its name."""
    found = []
    for node in view.nodes:
        if isinstance(node, ast.Call):
            target = callee_of(node) or node.func
            name = getattr(target, "id", getattr(target, "attr", ""))
            if name == function.name or (function.name == "forward" and callee_of(node)):
                found.append(node)
    return found


def _uses(scope: ast.AST, name: str) -> list[ast.Name]:
    return [node for node in syntax.walk(scope) if isinstance(node, ast.Name) and node.id == name]


def drop_parameters(view: SourceView) -> Proposals:
    """Drops a parameter that is not read, with the arguments for it."""
    for function in _functions(view):
        arguments = function.args
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
        is_method = isinstance(view.parents[function], ast.ClassDef)
        for parameter in syntax.parameters_of(arguments)[is_method:]:
            if _uses(function, parameter.arg):
                continue
            keywords = [
                pair
                for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
                if pair[0] is not parameter
            ]
            edits: dict[ast.AST, ast.AST | list[ast.AST]] = {}
            edits[arguments] = ast.arguments(
                [item for item in arguments.posonlyargs if item is not parameter],
                [item for item in arguments.args if item is not parameter],
                None if arguments.vararg is parameter else arguments.vararg,
                [item for item, _ in keywords],
                [default for _, default in keywords],
                None if arguments.kwarg is parameter else arguments.kwarg,
                [item for item in arguments.defaults if item is not defaults.get(parameter)],
            )
            position = positional.index(parameter) - is_method if parameter in positional else len(view.nodes)
            for call in _calls_of(view, function):
                given = [
                    *call.args[position : position + 1],
                    *(k for k in call.keywords if k.arg == parameter.arg),
                ]
                edits |= {item: [] for item in given}
            yield from view.proposal(view.name_of(parameter), edits)


def _merging(view: SourceView, use: ast.AST, source: ast.AST) -> syntax.Edits:
    """Returns the edit by which the statement of `use` remembers the user's lines of `source` too."""
    statement = view.statement_of(use)
    origins = [origin for item in syntax.statements_in(source) for origin in syntax.origins_of(item)]
    twin = syntax.changed(statement)
    return {statement: syntax.with_origins(twin, [*origins, *syntax.origins_of(statement)])}


def inline_variables(view: SourceView) -> Proposals:
    """Replaces a variable by its value, if it is read once or the value is a constant or another name."""
    for node in view.nodes:
        match node:
            case ast.Assign([ast.Name(name) as target], value) if not isinstance(
                view.parents[node], ast.ClassDef
            ):
                scope = next(
                    item for item in view.ancestors(node) if isinstance(item, ast.FunctionDef | ast.Module)
                )
                is_global = any(
                    isinstance(item, ast.Global) and name in item.names for item in syntax.walk(scope)
                )
                uses = [
                    use for use in _uses(view.case.tree if is_global else scope, name) if use is not target
                ]
                reads = [use for use in uses if isinstance(use.ctx, ast.Load)]
                # With several assignments, this one reaches the reads up to the end of the next.
                if later := [use.lineno for use in uses if use not in reads and use.lineno > node.lineno]:
                    reads = [use for use in reads if use.lineno <= later[0]]
                reads = [use for use in reads if is_global or use.lineno > node.lineno]
                is_tensor = view.is_in_calls(node) and ast.unparse(value).startswith("torch.ones")
                if len(reads) == 1 or (reads and (is_tensor or isinstance(value, ast.Constant | ast.Name))):
                    edits = {node: [], **dict.fromkeys(reads, value), **_merging(view, reads[0], node)}
                    yield from view.proposal(view.name_of(node), edits)
                elif not reads and isinstance(value, ast.Call):
                    plain = syntax.with_origins(ast.Expr(value), syntax.origins_of(node))
                    yield from view.proposal(view.name_of(node), {node: plain})


def inline_functions(view: SourceView) -> Proposals:
    """Replaces each call of a function by the expression that it returns, if that is all that it does."""
    for function in _functions(view):
        match function.body:
            case [ast.Return(ast.expr() as value) as statement] if view.parents[function] is view.case.tree:
                edits: dict[ast.AST, ast.AST | list[ast.AST]] = {}
                for call in _calls_of(view, function):
                    given = dict(zip((item.arg for item in function.args.args), call.args, strict=False))
                    given |= {str(item.arg): item.value for item in call.keywords}
                    names = {
                        use: given[use.id]
                        for use in ast.walk(value)
                        if isinstance(use, ast.Name) and use.id in given
                    }
                    if not callee_of(call):
                        edits |= {call: syntax.edited(value, names), **_merging(view, call, statement)}
                if edits:
                    yield from view.proposal(function.name, edits)


def unwrap_factories(view: SourceView) -> Proposals:
    """Moves a closure to the top level. What it captured becomes globals, which `calls` sets."""
    for factory in _functions(view):
        match factory.body, _calls_of(view, factory):
            case [ast.FunctionDef() as inner, ast.Return(ast.Name())], [call] if view.is_in_calls(call):
                names = [item.arg for item in factory.args.args]
                assignments = [
                    f"{name} = {ast.unparse(value)}" for name, value in zip(names, call.args, strict=False)
                ]
                assignments = [text for text in assignments if len(set(text.split(" = "))) > 1]
                edits: dict[ast.AST, ast.AST | list[ast.stmt]] = {
                    factory: inner,
                    call: ast.Name(inner.name, ast.Load()),
                }
                edits |= {
                    item: ast.Global(item.names) for item in ast.walk(inner) if isinstance(item, ast.Nonlocal)
                }
                statement, calls = view.statement_of(call), view.case.calls
                is_alias = (
                    isinstance(statement, ast.Assign)
                    and ast.unparse(statement) == f"{inner.name} = {ast.unparse(call)}"
                )
                edits[statement] = [
                    *syntax.parse("\n".join(assignments)).body,
                    *([] if is_alias else [statement]),
                ]
                declared = [ast.Global(names)] if names else []
                edits[calls] = syntax.changed(calls, body=[*declared, *calls.body])
                yield from view.proposal(factory.name, edits)
