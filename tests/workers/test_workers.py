"""Both kinds of worker: a fault costs one verdict, and each verdict has its own value."""

import logging.handlers
import os
from dataclasses import replace

import pytest

from support import tasks
from support.cases import case_of, planted
from torch_repro._capture.startup_hooks import StartupHook, with_startup_hooks
from torch_repro._case.serialized import SerializedCase
from torch_repro._errors import InternalError
from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._logs import log
from torch_repro._replay import judge
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Hardware, Signature
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

TEXT = """
import support.custom_ops

def graph(x):
    y = {}
    return (y,)

def inputs(make):
    x = make.full((3,), 999.0{})
    return [x]
"""
TWO_KERNELS = """
def graph(x):
    sin = x.sin()
    product = sin @ sin
    relu = product.relu()
    return (relu,)

def inputs(make):
    return [make.randn((256, 256))]
"""
ABORT = Failure("crash", Signature("run", signal="SIGABRT"))


@pytest.fixture(scope="module", params=["fork", "persistent"])
def workers(request):
    with Workers(Launch(), request.param, 1, "cold") as started:
        started.kind = request.param
        yield started


def verdict(
    workers, tmp_path, backend="eager", line="x.relu()", expected=ABORT, device="", seconds=600, **state
):
    backend = (
        backend
        if "eager" in backend or backend == "inductor"
        else {"python": f"support.custom_ops.{backend}"}
    )
    serialized = SerializedCase.of(
        case_of(TEXT.format(line, device), backend=backend, **state), Blobs((tmp_path,))
    )
    return judge.judge(workers, serialized, expected, ReplayOptions(), {"run": seconds})


def test_a_dying_worker_reads_only_the_stack_of_the_thread_that_crashed(workers):
    printed = workers.submit(tasks.AbortBesideThread()).result().log
    assert "in _serve" in printed
    assert "in bystander" not in printed


def test_a_crash_and_a_hang_each_cost_one_verdict(workers, tmp_path):
    assert verdict(workers, tmp_path, "aborting").value == "reproduced"
    hung = verdict(workers, tmp_path, "hanging", seconds=1)
    assert (hung.value, hung.failure.kind) == ("different", "hang")
    assert verdict(workers, tmp_path).value == "passed"


def test_only_a_persistent_worker_is_used_again(workers):
    pids = {workers.call(tasks.ReadPid()) for _ in range(2)}
    assert os.getpid() not in pids
    assert len(pids) == {"fork": 2, "persistent": 1}[workers.kind]


def test_a_worker_under_capture_knows_its_own_files_from_the_users(tmp_path):
    environment = with_startup_hooks(tmp_path, [StartupHook("session", {})], os.environ)
    with Workers(Launch(environment=environment), "persistent", 1, "cold") as workers:
        assert workers.call(tasks.JudgeOwnFile()) is False


@pytest.mark.parametrize(
    ("task", "says"),
    [(tasks.RaiseOurOwnError(), "a slip of ours"), (tasks.ReturnWhatCannotBeSent(), "pickle")],
)
def test_an_error_of_our_own_comes_back_with_its_traceback_and_is_no_verdict(workers, tmp_path, task, says):
    with pytest.raises(InternalError, match=f"(?s)a bug in torch-repro itself.*Traceback.*server.py.*{says}"):
        judge.observe(workers, task, {})
    assert verdict(workers, tmp_path).value == "passed"


def test_a_workers_log_reaches_the_driver_and_so_does_an_error_that_it_does_without(workers, monkeypatch):
    records = logging.handlers.BufferingHandler(10)
    monkeypatch.setattr(log, "handlers", [records])
    pid = workers.call(tasks.ReadPid())
    assert workers.try_call(tasks.RaiseOurOwnError(), {}) is None
    from_worker, from_driver = records.buffer
    assert (from_worker.process, from_worker.getMessage()) == (pid, "Reading the process id.")
    assert "KeyError: 'a slip of ours'" in from_driver.getMessage()


def test_what_fails_in_eager_is_invalid(workers, tmp_path):
    found = verdict(workers, tmp_path, line="x.view(2)")
    assert (found.value, found.status) == ("invalid", 125)


def test_a_setting_that_this_torch_lacks_is_dropped_with_a_note(workers, tmp_path):
    found = verdict(workers, tmp_path, settings={"inductor.no_such_switch": True})
    assert found.value == "passed"
    assert "`inductor.no_such_switch`" in found.notes[0]


def test_a_pass_on_other_hardware_is_no_pass():
    passed = Verdict("passed", Observation("passed", hardware=Hardware("cpu", "avx2")))
    assert judge.on_recorded_hardware(passed, Hardware("cpu", "avx2")).value == "passed"
    assert judge.on_recorded_hardware(passed, Hardware("cpu", "avx512")).value == "unjudged"


def test_each_worker_gets_one_of_the_visible_gpus():
    launch = Launch(environment={"CUDA_VISIBLE_DEVICES": "3, 5", "TORCHINDUCTOR_FREEZING": "1"})
    assert launch.gpus() == ["3", "5"]
    assert launch.variables()["CUDA_VISIBLE_DEVICES"] == "3, 5"
    assert launch.variables("5")["CUDA_VISIBLE_DEVICES"] == "5"
    assert "TORCHINDUCTOR_FREEZING" not in launch.variables()


@pytest.mark.slow
def test_a_linker_that_is_killed_leaves_nothing_in_the_cache_for_the_next_trial(tmp_path):
    compiler, once = tmp_path / "g++", tmp_path / "once"
    compiler.write_text(
        f"""#!/bin/sh
for word; do case $word in *.main.so*) mkdir {once} 2>/dev/null && touch "$word" && kill -9 $$;; esac; done
exec g++ "$@"
"""
    )
    compiler.chmod(0o755)
    variables = {"CXX": str(compiler), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    with Workers(Launch(environment=os.environ | variables), "fork", 1, "built") as workers:
        assert [verdict(workers, tmp_path, "inductor").value for _ in range(2)] == ["unjudged", "passed"]


def test_a_gpu_worker_is_replaced_for_other_variables_and_after_a_silent_fault_by_a_waiting_spare():
    name = "CUBLAS_WORKSPACE_CONFIG"
    reading = tasks.ReadVariableAtStart(name, {name: ":16:8"})
    with Workers(Launch(), "persistent", 1, "cold", gpus=True) as workers:
        first, value = workers.call(reading)
        assert value == ":16:8"
        waiting = {process.pid for process in workers._open} - {first}
        assert workers.call(tasks.LoseTheGpu()) == first
        assert workers.call(reading) == (*waiting, ":16:8")


@pytest.mark.cuda
@pytest.mark.parametrize("bug", ["accuracy", "compile_error"])
def test_a_planted_triton_bug(tmp_path, bug):
    with Workers(Launch(), "persistent", 1, "cold", gpus=True) as workers:
        expected = replace(ABORT, kind=bug)
        found = verdict(
            workers, tmp_path, "inductor", expected=expected, device=', device="cuda:0"', options=planted(bug)
        )
    assert (found.failure.kind, found.observation.hardware.device) == (bug, "cuda")


@pytest.mark.cuda
def test_a_kernels_fault_in_eager_does_not_spoil_the_next_verdict(tmp_path):
    with Workers(Launch(), "persistent", 1, "cold", gpus=True) as workers:
        found = [
            verdict(workers, tmp_path, line=line, device=', device="cuda:0"').value
            for line in (
                "x.view(2)",
                "x.relu()",
                "torch.take(x, torch.full_like(x, 7, dtype=torch.int64))",
                "x.relu()",
            )
        ]
    assert found == ["invalid", "passed", "invalid", "passed"]


def test_a_crash_points_at_the_kernel_that_was_running(workers, tmp_path):
    case = case_of(TWO_KERNELS, options=planted("runtime_error"), threads=2)
    found = judge.judge(workers, SerializedCase.of(case, Blobs((tmp_path,))), ABORT, ReplayOptions(), {})
    assert found.value == "reproduced"
    (suspects,) = found.failure.suspects
    assert "relu" in suspects and "sin" not in suspects
