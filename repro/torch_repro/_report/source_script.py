"""Writes standalone.py for a case of the stage `source`."""

import ast
import re
import sys
from collections.abc import Iterator

from torch_repro._failures.failure import Failure
from torch_repro._replay.source_tasks import LOST_EXCEPTION, RESULT
from torch_repro._report.standalone.checks import error_check_text
from torch_repro._source import syntax
from torch_repro._source.case import COMPILE, EXPORT, SAVED_TENSOR, STAND_IN, SourceCase, callee_of
from torch_repro._store.manifest import Manifest, State
from torch_repro._torch.compat import spelling

_LOADER = """\
def saved_tensor(digest, shape, dtype=torch.float32, stride=None, offset=0, device="cpu"):
    data = bytearray((pathlib.Path(__file__).parent / "storages" / digest).read_bytes())
    flat = torch.frombuffer(data, dtype=dtype).to(device)
    return flat.new_empty(0).set_(flat.untyped_storage(), offset, shape, stride or torch.empty(shape).stride())
"""
_SAME_TEXT = """\
expected, actual = {expected}, {actual}
print("eager:   ", expected, "\\ncompiled:", actual)
sys.exit(0 if {differ} else 10)"""
_CLOSE = """\
expected, actual = {expected}, {actual}
try:
    torch.testing.assert_close(actual, expected, equal_nan=True)
except AssertionError as error:
    print(f"Compiled differs from eager: {{error}}")
    sys.exit(10)"""
_RETURNS = """\
try:
    {expected}
except Exception:
    with contextlib.suppress(Exception):
        {actual}
        print("Eager raises an exception, and the compiled function does not.")
        sys.exit(10)"""


def source_scripts(case: SourceCase, failure: Failure, manifest: Manifest, printed: str) -> Iterator[str]:
    """Yields scripts for the failure, the plainest first. `printed` is its traceback, if a script has raised it."""
    if not failure.traits.is_wrong_result:
        tree, _, actual = _with_run(case, None)
        yield _script(case, tree, error_check_text(failure, manifest, actual, printed))
        return
    line, path = failure.suspects[0]
    if path == LOST_EXCEPTION:
        tree, expected, actual = _with_run(case, None)
        yield _script(case, tree, _RETURNS.format(expected=expected, actual=actual))
        return
    # Whole objects read better than a part of one, but may print their addresses.
    for part in dict.fromkeys([re.split(r"[.\[]", path)[0], path]):
        tree, expected, actual = _with_run(case, (int(line), part))
        runs = {"expected": f"repr({expected})", "actual": f"repr({actual})"}
        yield _script(case, tree, _SAME_TEXT.format(**runs, differ="actual == expected"))
    yield _script(case, tree, _CLOSE.format(expected=expected, actual=actual))


def _with_run(case: SourceCase, compared: tuple[int, str] | None) -> tuple[ast.Module, str, str]:
    """Turns `calls` into a function `run`, and gives the expressions that call it in eager and compiled.

    `compared` is the line of a `yield`, and the code for what `run` returns there.
    """
    callees = {ast.unparse(callee_of(call) or call) for call in case.compiled_calls}
    definitions = {item.name for item in case.tree.body if isinstance(item, ast.FunctionDef)}
    function = callees.pop() if len(callees) == 1 and callees <= definitions else None
    parameter = next(name for name in ("f", "fn", "callee") if name not in syntax.names_read(case.calls))
    edits: dict[ast.AST, ast.AST | list[ast.stmt]] = {}
    if function:
        edits |= {call.func: ast.Name(parameter) for call in case.compiled_calls}
    for statement in syntax.statements_in(case.calls):
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Yield):
            calls = [
                node for node in syntax.walk(statement) if callee_of(node) and isinstance(node, ast.expr)
            ]
            new: list[ast.stmt] = [ast.Expr(call) for call in calls]
            if compared and statement.lineno == compared[0]:
                value = syntax.expression(compared[1])
                results = [
                    node for node in ast.walk(value) if isinstance(node, ast.Name) and node.id == RESULT
                ]
                edits |= dict(zip(results, calls, strict=False))
                new = [*([] if results else new), ast.Return(value)]
            edits[statement] = new
    tree = syntax.edited(case.tree, edits)
    run = next(item for item in tree.body if getattr(item, "name", "") == case.calls.name)
    assert isinstance(run, ast.FunctionDef)
    run.name, run.args.args[0].arg = "run", parameter if function else COMPILE
    compiler = _compiler(case.state, function or "f")
    if function:
        return tree, f"run({function})", f"run({compiler})"
    return tree, "run(lambda f: f)", f"run(lambda f: {compiler})"


def _compiler(state: State, function: str) -> str:
    if state.backend == EXPORT:
        options = "".join(f", {name}={_code(value)}" for name, value in state.options.items())
        return f"lambda *args, **kwargs: torch.export.export({function}, args, kwargs{options})"
    # With compiling turned off, torch raises under fullgraph=True, as no frame was compiled.
    options = f", fullgraph=not {spelling.CONFIG_MODULES['dynamo']}.disable" * state.fullgraph
    options += f", dynamic={state.dynamic}" * (state.dynamic is not None)
    return f'torch.compile({function}, backend="{state.backend}"{options})'


def _code(value: object) -> str:
    return str(value["python"]) if isinstance(value, dict) else repr(value)


def _script(case: SourceCase, tree: ast.Module, check: str) -> str:
    imports = [ast.unparse(item) for item in tree.body if isinstance(item, syntax.IMPORTS)]
    body = [item for item in tree.body if not isinstance(item, syntax.IMPORTS)]
    body[:0] = syntax.parse(_LOADER).body if case.saved_tensors else []
    code = syntax.with_double_quotes(syntax.unparse(ast.Module(body, []), origins=False))
    code = re.sub(
        rf"{re.escape(STAND_IN)}\(([\"']).*?\1\)", "object()", code.replace(SAVED_TENSOR, "saved_tensor")
    )
    settings = "".join(f"{line}\n" for line in _settings(case.state))
    text = f"{code}\n\n{settings}{check}\n"
    imports += [
        f"import {name}" for name in ("contextlib", "pathlib", "sys", "traceback") if f"{name}." in text
    ]
    groups: list[list[str]] = [[], []]
    for line in sorted(set(imports), key=lambda line: (line.startswith("from"), line)):
        groups[line.split()[1].partition(".")[0] not in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(group) for group in groups if group) + f"\n\n\n{text}"


def _settings(state: State) -> list[str]:
    lines = [
        f"{spelling.CONFIG_MODULES['dynamo']}.{name.partition('.')[2]} = {value!r}"
        for name, value in state.settings.items()
    ]
    lines += [f"torch.set_default_dtype(torch.{state.default_dtype})"] * (state.default_dtype != "float32")
    return lines + ["torch.use_deterministic_algorithms(True)"] * bool(state.flags.get("deterministic"))
