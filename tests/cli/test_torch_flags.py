"""torch's subcommands and flags on our repro.py. Replays are in this process, but for the last tests."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from support.commands import python
from support.in_process import replays_here  # noqa: F401
from targets import samples
from torch_repro._cli import script
from torch_repro._cli.script import run_script
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Manifest, Signature, State, Toolchain
from torch_repro._store.repro import Repro

pytestmark = pytest.mark.usefixtures("replays_here")

# The backend's bug is the expression put in for FAILS or WRONG.
SOURCE = """\
import torch
from torch_repro import v1


class Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def backend(module, examples):
    if {fails}:
        raise NotImplementedError("no lowering\\nfor node 17")
    return lambda x: [{wrong} for y in module(x)]


def graph(x):
    y = {op}
    return (y,)


def inputs(make):
    buf0 = make.storage("{digest}", nbytes=16)
    return [make.tensor(buf0, (4,), requires_grad=True)]


if __name__ == "__main__":
    v1.main(__file__)
"""


@pytest.fixture
def write(tmp_path):
    def write(fails="False", wrong="y", op="torch.sin(x)", stage="dynamo", **state):
        blobs, error = Blobs((tmp_path / "blobs",)), fails != "False"
        source = SOURCE.format(fails=fails, wrong=wrong, op=op, digest=blobs.put(samples.DATA))
        manifest = Manifest(
            stage=stage,
            kind="compile_error" if error else "accuracy",
            signature=Signature("compile", "NotImplementedError", "no lowering")
            if error
            else Signature("run"),
            verified=True,
            state=State(backend={"python": "backend"}, **state),
            toolchain=Toolchain(str(torch.__version__)),
            blobs={samples.DIGEST: 16},
        )
        return Repro.write(tmp_path / "repro", manifest, source, blobs).path

    return write


def call(path, *arguments):
    return run_script(str(path / "repro.py"), list(map(str, arguments)))


def test_no_accuracy_looks_for_errors_only(write):
    path = write(wrong="y + 1")
    assert [call(path), call(path, "--accuracy"), call(path, "run", "--no-accuracy")] == [10, 10, 0]
    assert call(path, "minify", "--no-accuracy") == 12


def test_minifying_an_error_for_accuracy_finds_nothing(write, capsys):
    assert call(write(fails="True"), "minify", "--accuracy") == 12
    assert "not a wrong result" in capsys.readouterr().err


def test_strict_accuracy_counts_a_flip_at_a_threshold(write):
    # In float64, the sum keeps what float32 rounds away.
    path = write(op="(x + 1e-9) > x", wrong="(x.double() + 1e-9) > x.double()")
    assert [call(path), call(path, "--strict-accuracy")] == [0, 10]


def test_check_str_sees_the_whole_message(write):
    path = write(fails="True")
    assert [call(path, "--check-str", text) for text in ("node 17", "node 18")] == [10, 11]
    assert [call(path, "minifier-query", "--check-str", text) for text in ("node 17", "node 18")] == [1, 0]


def test_minifier_query_gives_1_for_a_failure(write):
    path = write(wrong="y + 1")
    assert [call(path, "minifier-query"), call(path, "minifier-query", "--no-accuracy")] == [1, 0]


def test_backend_replaces_the_recorded_one(write, capsys):
    assert call(write(fails="True"), "--backend", "aot_eager") == 0
    assert call(write(fails="True", stage="aot"), "--backend", "eager") == 2
    assert "--backend needs a graph of the dynamo stage" in capsys.readouterr().err


def test_only_fwd_leaves_the_backward_out(write):
    path = write(wrong="Backward.apply(y)", backward=True)
    assert [call(path), call(path, "--only-fwd")] == [10, 0]


def test_autocast_goes_on_and_off(write):
    fails = "torch.is_autocast_enabled('cpu')"
    assert [call(write(fails), *flags) for flags in ([], ["--autocast"])] == [0, 10]
    path = write(fails, autocast={"cpu": "bfloat16"})
    assert [call(path), call(path, "--no-autocast")] == [10, 0]


def test_tracing_mode_makes_sizes_dynamic_or_static(write):
    path = write(
        fails="isinstance(module.graph.output_node().args[0][0].meta['example_value'].numel(), torch.SymInt)"
    )
    assert [call(path), call(path, "--tracing-mode", "symbolic")] == [0, 10]
    source = (path / "repro.py").read_text().replace("(4,)", "(n,)")
    (path / "repro.py").write_text(source.replace("    buf0 =", "    n = make.symbol(4)\n    buf0 ="))
    assert [call(path), call(path, "--tracing-mode", "real")] == [10, 0]


def test_random_data_is_used_only_when_asked_and_the_result_says_so(write, tmp_path, capsys):
    path = write(wrong="y + (x[1] == -2)")
    assert [call(path), call(path, "--random-data")] == [10, 10]
    assert "random" not in "".join(capsys.readouterr()).lower()
    assert call(path, "--no-save-dir") == 0
    assert "random data" in capsys.readouterr().out
    shutil.move(path / "storages", tmp_path / "storages")
    assert call(path) == 2
    assert "--random-data" in capsys.readouterr().err
    assert call(path, "--save-dir", tmp_path) == 10
    assert call(path, "--random-data", "--json") == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["random_data"] is True


@pytest.mark.parametrize("flag", script.NEEDLESS)
def test_a_needless_flag_is_accepted_and_says_so(write, capsys, flag):
    value = ["8"] if flag in script._WITH_VALUE else []
    assert call(write(fails="True"), "run", flag, *value) == 10
    assert f"{flag} is not needed" in capsys.readouterr().err


def test_get_args_loads_and_does_not_compile(write, capsys):
    assert call(write(fails="True"), "get_args") == 0
    assert "args[0]: torch.float32[4] on cpu" in capsys.readouterr().out


def test_get_args_leaves_them_for_an_interactive_python(write):
    command = [sys.executable, "-i", write(fails="True", op="x * 2") / "repro.py", "get_args"]
    done = subprocess.run(command, input="print(mod(*args)[0].tolist())\n", capture_output=True, text=True)
    assert "[2.0, -4.0, 6.0, 8.0]" in done.stdout
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_result_of_minify_says_that_its_data_is_random(write):
    path = write(fails="True")
    shutil.rmtree(path / "storages")
    done = python(
        path / "repro.py", "minify", "--no-save-dir", "--no-isolate", "--check-str", "node 17", "--jobs", 1
    )
    assert done.status == 0, done.stderr
    manifest = Repro.open(path / "minified").manifest
    assert (manifest.random_data, manifest.check_str) == (True, "node 17")
