"""Writes kernel.py, which gives Triton's compiler the one generated kernel that it fails on."""

import ast

from torch_repro._case.case import Case
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import COMPILE
from torch_repro._report.standalone.checks import kernel_check_text
from torch_repro._report.standalone.imports import standard_imports
from torch_repro._report.tasks import TritonCompilation
from torch_repro._store.manifest import Manifest

_COMPILE = '''\
def compile_kernel():
    """Compiles the kernel as Inductor did, for the same types of input and launch settings. That needs no GPU."""
    source = triton.compiler.ASTSource(
        {it.name},
        signature={it.signature},
        constexprs={it.constants},
        attrs={it.attributes},
    )
    target = triton.backends.compiler.GPUTarget{it.target}
    triton.compile(source, target=target, options={it.options})'''


def may_come_from_triton(case: Case, failure: Failure) -> bool:
    backend = case.state.options.get("cpu_backend", case.state.settings.get("inductor.cpu_backend"))
    return failure.signature.phase == COMPILE and (case.device != "cpu" or backend == "triton")


def kernel_script(compilation: TritonCompilation, failure: Failure, manifest: Manifest) -> str:
    imports, definitions = _without_inductor(compilation.module)
    blocks = [*definitions, _COMPILE.format(it=compilation), kernel_check_text(failure, manifest)]
    body = "\n\n\n".join(blocks)
    title = (
        f"{failure.traits.title} in Triton {manifest.toolchain.triton}, on a kernel that Inductor generated."
    )
    head = "\n\n".join(["\n".join(standard_imports(body)), "\n".join(imports)])
    return f'"""{title}"""\n\n{head}\n\n\n{body}\n'


def _without_inductor(module: str) -> tuple[list[str], list[str]]:
    """Splits a generated module into the imports that it needs and its definitions, without Inductor's autotuner."""
    statements, lines = ast.parse(module).body, module.splitlines()
    definitions = []
    for statement in statements:
        text = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
        if isinstance(statement, ast.FunctionDef):
            decorators = map(ast.unparse, statement.decorator_list)
            definitions.append(
                "".join(f"@{item}\n" for item in decorators if item.startswith("triton.jit")) + text
            )
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            definitions.append(text)
    read = {node.id for node in ast.walk(ast.parse("\n".join(definitions))) if isinstance(node, ast.Name)}
    imports = []
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in read]
            imports += [ast.unparse(statement)] if statement.names else []
    return imports, definitions
