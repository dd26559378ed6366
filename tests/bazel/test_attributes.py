"""Each documented attribute of the macros does what the docs say, and so does the gate's own target."""

import pytest

from bazel.harness import replace_in
from targets.samples import write_sample

COMPILE_TEST = """
compile_test(
    name = "limited",
    timeout = "short",
    args = ["$(rootpath size.txt)"],
    data = ["size.txt"],
    device = "{device}",
    env = {{"SIZE": "$(rootpath size.txt)"}},
    known = ["//x"],
    main = "breaks.py",
    max_graph_breaks = 0,
    max_recompiles = 0,
    tags = ["nightly"],
    torch = "2.13.0+cpu",
    deps = ["//ops"],
)
"""
PROGRAM = """\
import os, sys
import torch
import ops.flip

@torch.compile(backend="eager")
def step(x):
    x = x.sin()
    print("halfway")
    return x.sum()

assert sys.argv[1] == os.environ["SIZE"]
step(torch.ones(int(open(sys.argv[1]).read())))
"""


def declare(workspace, device="cpu"):
    write_sample(workspace.root / "x")
    attributes = 'rounds = 2, tags = ["nightly"], timeout = "short", visibility = ["//model:__pkg__"],'
    replace_in(workspace.root / "x/BUILD.bazel", "    torch =", f"    {attributes}\n    torch =")
    replace_in(workspace.root / "x/BUILD.bazel", "data = [", 'data = ["notes.txt", ')
    workspace.append("x/notes.txt", "")
    workspace.append("model/BUILD.bazel", COMPILE_TEST.format(device=device))
    workspace.append("model/breaks.py", PROGRAM)
    workspace.append("model/size.txt", "3")


def test_attributes_reach_the_targets(workspace):
    declare(workspace, device="cuda")

    def query(expression):
        output = workspace.bazel("query", "--noshow_progress", expression)
        return {line for line in output.splitlines() if line.startswith("//")}

    four = {"//x:x", "//x:x.minify", "//x:x.analyze", "//x:x.test"}
    assert query("attr(tags, nightly, //x:all) ^ attr(visibility, //model:__pkg__, //x:all)") == four
    assert query("attr(timeout, short, //x:all + //model:all)") == {"//x:x.test", "//model:limited"}
    assert query("attr(tags, gpu, attr(tags, nightly, //model:all))") == {"//model:limited"}
    assert query("filter(notes, labels(data, //x:all))") == {"//x:notes.txt"}
    assert len(workspace.actions("//x:x.minify", "--noinclude_artifacts")) == 2


@pytest.mark.slow
def test_the_gate_has_a_target_of_its_own(workspace):
    write_sample(workspace.root / "x")
    report = workspace.root / "out.xml"
    report.write_text("<testsuites/>")
    replace_in(workspace.root / "x/repro.yaml", "2.13.0+cpu", "9.0.0")
    workspace.tool("gate", "//x", "--junit", "out.xml", status=2)
    assert "make them agree" in report.read_text()


@pytest.mark.slow
def test_the_gates_target_is_green_on_a_known_bug(workspace):
    write_sample(workspace.root / "x")
    assert "still there" in workspace.tool("gate", "x", "--junit", "out.xml")
    assert 'failures="0" errors="0"' in (workspace.root / "out.xml").read_text()


@pytest.mark.slow
def test_a_compile_test_is_red_past_its_limit_and_green_within_it(workspace):
    declare(workspace)
    arguments = ("test", "--test_timeout=900", "--test_output=errors", "//model:limited")
    assert "1 graph break, more than --max-graph-breaks 0" in workspace.bazel(*arguments, status=3)
    assert "breaks.py:8 in step" in (workspace.root / "bazel-testlogs/model/limited/test.xml").read_text()
    replace_in(workspace.root / "model/BUILD.bazel", "max_graph_breaks = 0", "max_graph_breaks = 1")
    workspace.bazel(*arguments)


@pytest.mark.slow
def test_a_compile_test_runs_on_a_runner(workspace):
    declare(workspace)
    replace_in(workspace.root / "model/BUILD.bazel", 'torch = "2.13.0+cpu"', 'runner = "//runner"')
    workspace.configure("--extra_toolchains=@bazel_tools//tools/python:autodetecting_toolchain")
    # This Python may be below /tmp, which the sandbox hides.
    workspace.configure("--noincompatible_sandbox_hermetic_tmp")
    assert all(
        "torch_repro_toolchain_" not in action["Inputs"] for action in workspace.actions("//model:limited")
    )
    output = workspace.bazel(
        "test", "--test_timeout=900", "--test_output=errors", "//model:limited", status=3
    )
    assert "1 graph break, more than --max-graph-breaks 0" in output


@pytest.mark.slow
def test_a_py_binary_with_its_own_python_does_not_get_the_toolchains_compiler(workspace):
    workspace.append("model/healthy.py", "import torch\ntorch.compile(torch.sin)(torch.ones(64))\n")
    workspace.append(
        "model/BUILD.bazel",
        'py_binary(name = "healthy", srcs = ["healthy.py"])\n'
        'compile_test(name = "healthy_test", main = ":healthy", deps = ["//ops"])\n',
    )
    workspace.use_this_python()
    output = workspace.bazel("test", "--test_output=all", "//model:healthy_test")
    assert "1 graph seen, 1 call checked" in output
