"""What standalone.py says, and that it exits with 10 while the bug is there and with 0 once it is gone."""

import itertools
import runpy
import textwrap
from dataclasses import replace

import pytest
import torch

from capture.programs.varying_signal import crashing
from support.cases import case_of
from support.stand_in import StandIn
from torch_repro._errors import MachineFault
from torch_repro._failures.failure import Failure
from torch_repro._replay.filing import manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._report.standalone.script import scripts_for
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature, Toolchain
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.worker.scripts import run_script

WRONG = Failure("accuracy", Signature("run"), gap=1.0)
ERROR = Failure("compile_error", Signature("compile", "ValueError"), message="there is no kernel for size 12")


def refusing(graph, examples):
    raise ValueError("there is no kernel for size 99")


def mistaken(graph, examples):
    raise ValueError("something else altogether")


def graph_of(body, inputs, params="x", **state):
    body, inputs = ("\n    ".join(lines) for lines in (body, inputs))
    return case_of(
        f"def graph({params}):\n    {body}\n\ndef inputs(make):\n    {inputs}\n    return [{params}]\n",
        **state,
    )


def relu_of(declaration="make.randn((8,), seed=1)", **state):
    return graph_of(["y = x.relu()", "return (y,)"], [f"x = {declaration}"], **state)


@pytest.fixture
def scripts(tmp_path):
    def write(case, failure=WRONG, timeout=None, **changes):
        manifest = replace(
            manifest_for(case, failure, ReplayOptions(), Toolchain("2.13.0"), timeout), **changes
        )
        trace = StandIn(Blobs((tmp_path / "storages",)), bool).trace(case.with_state(backend="eager"))
        return list(scripts_for(case, trace, failure, manifest))

    return write


@pytest.fixture
def status(tmp_path):
    def run(script, **names):
        """Runs a script in this process. `names` are defined before it starts."""
        (path := tmp_path / "standalone.py").write_text(script)
        torch.compiler.reset()
        try:
            runpy.run_path(str(path), names)
        except SystemExit as exit:
            return exit.code
        return 0

    return run


def with_backend(script, name):
    """The script of an Inductor case, compiling with another backend."""
    assert script.count("torch.compile(f") == 1
    return script.replace("torch.compile(f", f"torch.compile(f, backend={name}")


def inputs_seen(status, script):
    """The arguments of each call that the script makes of its compiled function."""
    calls = []

    def backend(graph, examples):
        return lambda *arguments: calls.append(arguments) or graph(*arguments)

    assert status(with_backend(script, "backend"), backend=backend) == 0
    return calls


def test_the_plainest_script_is_what_a_person_would_write(scripts):
    assert scripts(relu_of())[0] == textwrap.dedent('''\
        """Wrong result under torch.compile, in torch 2.13.0."""

        import sys

        import torch


        def f(x):
            return x.relu()


        def run(function):
            torch.manual_seed(0)
            x = torch.randn(8)
            return function(x)


        compiled = torch.compile(f)
        expected, actual = run(f), run(compiled)
        try:
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
        except AssertionError as error:
            print(f"Compiled differs from eager: {error}")
            sys.exit(10)
    ''')


def test_every_script_of_a_wrong_result_tells_a_faulty_compiler_from_a_sound_one(scripts, status):
    written = scripts(relu_of())
    assert len(written) > 1
    for script in written:
        assert "torch_repro" not in script
        compiler = "torch.compile(f" if "torch.compile(f" in script else "torch.compile(lambda x: f(x)"
        statuses = [
            status(script.replace(compiler, f"{compiler}, backend=backend"), backend=backend)
            for backend in (adding_one, "eager")
        ]
        assert statuses == [10, 0]


def adding_one(graph, examples):
    return lambda *arguments: [output + 1 for output in graph(*arguments)]


def test_an_error_is_told_from_another_by_words_without_numbers(scripts, status):
    script = with_backend(scripts(relu_of(), ERROR)[0], "backend")
    assert [status(script, backend=backend) for backend in (refusing, mistaken, "eager")] == [10, 11, 0]


def test_a_wrong_gradient_shows_though_the_outputs_are_right(scripts, status):
    def doubling_gradients(graph, examples):
        return lambda *arguments: [2 * output - output.detach() for output in graph(*arguments)]

    case = relu_of("make.randn((8,), seed=1, requires_grad=True)")
    forward, backward = (
        with_backend(scripts(case.with_state(backward=flag))[0], "backend") for flag in (False, True)
    )
    assert [status(script, backend=doubling_gradients) for script in (forward, backward)] == [0, 10]
    assert status(backward, backend="eager") == 0


def test_a_lost_write_to_an_input_shows(scripts, status):
    def writing_to_copies(graph, examples):
        return lambda *arguments: graph(*(argument.clone() for argument in arguments))

    case = graph_of(["x.add_(1)", "y = x.sum()", "return (y,)"], ["x = make.randn((4,), seed=1)"])
    script = with_backend(scripts(case)[0], "backend")
    assert [status(script, backend=backend) for backend in (writing_to_copies, "eager")] == [10, 0]


def test_two_compiled_runs_are_compared_with_each_other_and_not_with_eager(scripts, status):
    def drifting(graph, examples):
        steps = itertools.count()
        return lambda *arguments: [output + next(steps) for output in graph(*arguments)]

    script = with_backend(scripts(relu_of(), replace(WRONG, kind="nondeterminism"))[0], "backend")
    assert [status(script, backend=backend) for backend in (drifting, adding_one)] == [10, 0]


def test_a_flaky_failure_is_tried_as_often_as_the_manifest_says(scripts, status):
    def wrong_the_third_time(graph, examples):
        calls = itertools.count(1)
        return lambda *arguments: [output + (next(calls) == 3) for output in graph(*arguments)]

    written = (with_backend(scripts(relu_of(), attempts=attempts)[0], "backend") for attempts in (2, 3))
    assert [status(script, backend=wrong_the_third_time) for script in written] == [0, 10]


@pytest.mark.parametrize(("signals", "expected"), [("SA", 10), ("S-", 11)])
def test_a_flaky_crash_is_tried_again_after_another_signal(
    scripts, status, monkeypatch, tmp_path, signals, expected
):
    monkeypatch.setenv("SIGNALS", signals)
    monkeypatch.setenv("TALLY", str(tmp_path / "tally"))
    crash = Failure("crash", Signature("run", signal="SIGABRT"))
    script = with_backend(scripts(relu_of(), crash, attempts=2)[0], "backend")
    assert status(script, backend=crashing) == expected


def test_a_child_that_the_machine_killed_is_noticed_though_a_later_one_passed(scripts, monkeypatch, tmp_path):
    monkeypatch.setenv("SIGNALS", "K-")
    monkeypatch.setenv("TALLY", str(tmp_path / "tally"))
    # `run_script` changes both, and they are put back afterwards.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    crash = Failure("crash", Signature("run", signal="SIGABRT"))
    script = with_backend(scripts(relu_of(), crash, attempts=2)[0], "crashing")
    (path := tmp_path / "standalone.py").write_text(f"from {crashing.__module__} import crashing\n{script}")
    with pytest.raises(MachineFault, match="SIGKILL"):
        run_script(str(path), True)


@pytest.mark.parametrize("attempts", [1, 2])
@pytest.mark.parametrize(("backend", "expected"), [(mistaken, 11), ("eager", 0)])
def test_a_crash_that_became_another_failure_does_not_read_as_fixed(
    scripts, status, attempts, backend, expected
):
    crash = Failure("crash", Signature("run", signal="SIGSEGV"))
    script = with_backend(scripts(relu_of(), crash, attempts=attempts)[0], "backend")
    assert status(script, backend=backend) == expected


@pytest.mark.parametrize(
    "declaration",
    [
        "make.randn((3, 4), seed=1, stride=(1, 3), dtype=torch.bfloat16)",
        "make.randn((3, 2), seed=1, stride=(5, 1), offset=2)",
        "make.randn((3, 4), seed=1, stride=(0, 1))",
        "make.full((2,), float('-inf'), dtype=torch.float64)",
        "make.randint(3, 9, (5,), seed=2, dtype=torch.int32)",
        "make.literal([[0.5, -0.0], [7.0, 1e-30]], (2, 2))",
    ],
)
def test_an_input_keeps_its_layout_and_the_exact_script_has_its_values(
    scripts, status, tmp_path, declaration
):
    case = relu_of(declaration)
    wanted = Loaded(case, Blobs((tmp_path,))).inputs()["x"]
    traced = [script for script in scripts(case) if "torch.compile(f" in script]
    given = [inputs_seen(status, script)[0][0] for script in traced]
    for tensor in given:
        assert (tensor.shape, tensor.stride(), tensor.dtype) == (wanted.shape, wanted.stride(), wanted.dtype)
        assert tensor.storage_offset() == wanted.storage_offset()
    assert torch.equal(given[-1], wanted)


def test_views_of_one_tensor_stay_aliased(scripts, status):
    inputs = ["x = make.randn((8,), seed=1)", "y = make.view(x, (2,), offset=3)"]
    case = graph_of(["z = x.sum() + y", "return (z,)"], inputs, "x, y")
    ((x, y),) = inputs_seen(status, scripts(case)[0])
    assert y.data_ptr() == x.data_ptr() + 3 * 4


def test_a_dynamic_size_is_dynamic_and_is_read_off_its_tensor(scripts, status):
    case = graph_of(
        ["y = x.reshape(n, 1)", "return (y,)"], ["n = make.symbol(9)", "x = make.randn((n,), seed=1)"], "n, x"
    )
    script = scripts(case)[0]
    assert "return x.reshape(x.shape[0], 1)" in script
    assert inputs_seen(status, script)[0][0] == 9


def test_the_call_runs_under_the_recorded_modes(scripts, status):
    seen = []

    def backend(graph, examples):
        seen.append(
            (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"))
        )
        return graph

    case = relu_of(grad_mode="no_grad", autocast={"cpu": "float16"})
    assert status(with_backend(scripts(case)[0], "backend"), backend=backend) == 0
    assert seen == [(False, True, torch.float16)]
