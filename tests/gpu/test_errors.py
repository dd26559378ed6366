"""Errors of Triton's compiler and of a running kernel, from capture to analysis."""

import ast

import pytest


def test_a_compilation_error_is_minified_to_one_kernel(machine, tmp_path):
    # Raised in Inductor's pool of compilers, as in most real jobs. A replay has no such pool.
    (repro,) = machine.capture(tmp_path, "planted.py", "compile_error_in_pool").repros
    assert (repro.manifest.kind, repro.manifest.verified) == ("compile_error", True)
    assert repro.manifest.summary.startswith("CompilationError: type fp8e4b8 not supported")

    assert machine.run("minify", repro.path).data["ops_after"] == 1
    kernel = repro.path / "minified" / "kernel.py"
    imports = [
        item
        for item in ast.walk(ast.parse(kernel.read_text()))
        if isinstance(item, ast.Import | ast.ImportFrom)
    ]
    modules = {(getattr(item, "module", None) or item.names[0].name).partition(".")[0] for item in imports}
    assert "triton" in modules and modules <= {"sys", "traceback", "torch", "triton"}
    assert machine.python(kernel, CUDA_VISIBLE_DEVICES="").status == 10
    mended = tmp_path / "mended.py"
    mended.write_text(kernel.read_text().replace("e4b8", "e4nv"))
    assert machine.python(mended).status == 0
    assert "belongs in [Triton's tracker]" in (kernel.parent / "report.md").read_text()

    analysis = machine.run("analyze", repro.path).data
    assert analysis["culprit"]
    assert machine.line_with("planted.py", "# float8") in str(analysis)


@pytest.mark.slow
def test_an_illegal_access_is_minified(machine, tmp_path):
    (repro,) = machine.capture(tmp_path, "planted.py", "illegal_access").repros
    assert (repro.manifest.kind, repro.manifest.verified) == ("runtime_error", True)
    assert repro.manifest.summary == "AcceleratorError: CUDA error: an illegal memory access was encountered"
    assert machine.run("minify", repro.path).data["ops_after"] == 1
    assert machine.python(repro.path / "minified" / "standalone.py").status == 10
    assert machine.line_with("planted.py", "# gather") in str(machine.run("analyze", repro.path).data)
