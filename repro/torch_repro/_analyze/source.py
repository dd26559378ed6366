"""Finds the line at which Dynamo goes wrong in a repro of the stage `source`, and edits that avoid it."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torch_repro._analyze.findings import (
    TRACING_LAYER,
    Analysis,
    Culprit,
    Divergence,
    Place,
    ValueComparison,
    Workaround,
)
from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Observation
from torch_repro._source import syntax
from torch_repro._source.case import EXPORT, SourceCase, callee_of
from torch_repro._store.manifest import Manifest
from torch_repro._torch.compat import spelling

_SEEN = "torch_repro_seen"


@dataclass
class SourceAnalyzer:
    """`replay` runs a variant of the original. `trials` collects what each did."""

    original: SourceCase
    minified: SourceCase
    failure: Failure
    replay: Callable[[SourceCase, str], Observation]
    trials: list[tuple[str, str]] = field(default_factory=list)

    def analysis(self, manifest: Manifest, most_workarounds: int, notes: list[str]) -> Analysis:
        statement, detail, observed = self._guilty_statement()
        divergences = []
        if statement:
            others = [_place(item) for item in self._needed_statements() if item is not statement]
            divergences.append(Divergence(_place(statement), tuple(others), detail, observed=observed))
        workarounds: list[Workaround] = []
        for workaround, case in self._edits(statement):
            if len(workarounds) < most_workarounds:
                passes = self.replay(case, workaround.title).outcome == "passed"
                self.trials.append((workaround.title, "passed" if passes else "reproduced"))
                workarounds += [workaround] * passes
        is_export = self.original.state.backend == EXPORT
        culprit = Culprit(
            TRACING_LAYER,
            "the tracing of torch.export" if is_export else "Dynamo's tracing of Python",
            "It fails though no graph is compiled, and plain Python runs the same calls right.",
        )
        return Analysis(
            manifest=manifest,
            op_count=0,
            minified=self.minified,
            detail=self.failure.detail,
            comparison=ValueComparison(tuple(divergences)),
            culprit=culprit,
            workarounds=tuple(workarounds),
            trials=tuple(self.trials),
            code="",
            notes=tuple(notes),
        )

    def _needed_statements(self) -> list[ast.stmt]:
        """Returns the original's statements of which something is left in the minified form."""
        left = {
            origin for item in syntax.statements_in(self.minified.tree) for origin in syntax.origins_of(item)
        }
        return [
            item
            for item in syntax.statements_in(self.original.tree)
            if left.intersection(syntax.origins_of(item))
            and not isinstance(item, (*syntax.DEFINITIONS, ast.Try))
        ]

    def _guilty_statement(self) -> tuple[ast.stmt | None, str, bool]:
        """Returns the statement, what differs there, and whether that was seen and not only inferred."""
        needed = self._needed_statements()
        if not self.failure.traits.is_wrong_result:
            raised = {origin for group in self.failure.suspects for origin in group}
            statements = syntax.statements_in(self.original.tree)
            if found := [
                item for item in needed or statements if raised.intersection(syntax.origins_of(item))
            ]:
                return found[-1], "", True
        elif failure := self.replay(self._noting_values(needed), "compare the value of each line").failure:
            path = failure.suspects[0][-1] if failure.traits.is_wrong_result else ""
            if position := re.match(rf"{_SEEN}\[\d+\]\[(\d+)\]", path):
                return needed[int(position[1])], f"its value is the first to differ: {failure.message}", True
        # A line that does something is likelier than one that only hands a value back.
        doing = [item for item in needed if not isinstance(item, ast.Return)]
        return (
            next(iter(doing or needed), None),
            "" if not self.failure.traits.is_wrong_result else self.failure.summary,
            False,
        )

    def _noting_values(self, statements: list[ast.stmt]) -> SourceCase:
        """Returns the original, with each of these statements adding its value to a list. Only that is compared."""
        edits: dict[ast.AST, ast.AST | list[ast.stmt]] = {}
        for position, statement in enumerate(statements):

            def note(value: ast.AST, position: int = position) -> list[ast.stmt]:
                return syntax.parse(f"{_SEEN}.append({{{position}: {ast.unparse(value)}}})").body

            match statement:
                case ast.Assign([target]) | ast.AugAssign(target):
                    edits[statement] = [statement, *note(target)]
                case ast.Expr(ast.Call(ast.Attribute(owner))) if syntax.root_name(owner) not in (
                    "torch",
                    None,
                ):
                    edits[statement] = [statement, *note(owner)]
                case ast.Return(ast.expr() as value) | ast.If(value):
                    name = ast.Name(f"{_SEEN}_value")
                    twin = syntax.changed(statement, **{statement._fields[0]: name})
                    edits[statement] = [ast.Assign([name], value), *note(name), twin]
        calls = self.original.calls
        for node in syntax.walk(calls):
            if isinstance(node, ast.Yield) and (
                made := [item for item in syntax.walk(node) if callee_of(item)]
            ):
                edits[node] = ast.Yield(syntax.expression(f"(({ast.unparse(made[0])}, None)[1], {_SEEN})"))
        edits[calls.body[0]] = [*syntax.parse(f"global {_SEEN}\n{_SEEN} = []").body, calls.body[0]]
        return self.original.with_tree(syntax.edited(self.original.tree, edits))

    def _edits(self, statement: ast.stmt | None) -> Iterator[tuple[Workaround, SourceCase]]:
        """Yields edits to try, those that leave the most compiled first."""
        case, state = self.original, self.original.state
        if state.backend == EXPORT:
            for name in state.options:
                rest = {key: value for key, value in state.options.items() if key != name}
                yield _edit(f"Export without `{name}`", ""), case.with_state(options=rest)
            return
        if state.dynamic or (state.dynamic is None and len(case.compiled_calls) > 1):
            static = _edit("Compile for static sizes", "torch.compile(..., dynamic=False)")
            yield static, case.with_state(dynamic=False)
        also = ", and compile without fullgraph=True" if state.fullgraph else ""
        case = case.with_state(fullgraph=False) if state.fullgraph else case
        if state.fullgraph:
            yield _edit("Allow graph breaks", "torch.compile(..., fullgraph=False)"), case
        if not statement:
            return
        tree, place = self.original.tree, _place(statement)
        breaking = syntax.parse(spelling.GRAPH_BREAK).body
        for where, statements in (("before", [*breaking, statement]), ("after", [statement, *breaking])):
            if where == "before" or not isinstance(statement, ast.Return):
                code = "\n".join(
                    place.op if item is statement else spelling.GRAPH_BREAK for item in statements
                )
                edit = _edit(f"Break the graph {where} {place.source}{also}", code)
                yield edit, case.with_tree(syntax.edited(tree, {statement: statements}))
        for function in self._functions_around(statement):
            header = f"def {function.name}({ast.unparse(function.args)}):"
            decorators = [*function.decorator_list, syntax.expression("torch.compiler.disable")]
            twin = syntax.changed(function, decorator_list=decorators)
            at = "".join(f" at {origin}" for origin in syntax.origins_of(function))
            edit = _edit(f"Run `{function.name}`{at} in eager{also}", f"@torch.compiler.disable\n{header}")
            yield edit, case.with_tree(syntax.edited(tree, {function: twin}))

    def _functions_around(self, statement: ast.stmt) -> list[ast.FunctionDef]:
        """Returns the function that holds a statement, then the others that the failure needs."""
        functions = [item for item in syntax.walk(self.original.tree) if isinstance(item, ast.FunctionDef)]
        holding = (
            function
            for needed in [statement, *self._needed_statements()]
            for function in reversed(functions)
            if needed in syntax.statements_in(function)
        )
        return list(dict.fromkeys(holding))


def _edit(title: str, code: str) -> Workaround:
    return Workaround("edit", title, code)


def _place(statement: ast.stmt) -> Place:
    first_line = syntax.with_double_quotes(ast.unparse(statement)).partition("\n")[0]
    return Place("", first_line, syntax.origins_of(statement)[-1])
