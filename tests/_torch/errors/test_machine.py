"""What the machine, its toolchain or our own code does wrong is never a verdict on the compiler."""

import errno
import os
import random
import shutil

import pytest
import torch

from support.cases import case_of, planted
from support.commands import TESTS, torch_repro
from support.in_process import replays_here  # noqa: F401
from support.written import contents
from torch_repro._case.serialized import SerializedCase
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._torch.errors.machine import machine_fault
from torch_repro._torch.worker import accuracy, reference_runs
from torch_repro._torch.worker.observe import observe

pytestmark = pytest.mark.usefixtures("replays_here")


def observed(**state):
    """No cache has this graph's kernel."""
    text = f"""
        import support.miscompiling
        def graph(x):
            return (x.relu() + {random.SystemRandom().random()},)
        def inputs(make):
            return [make.randn((4,))]
    """
    return observe(SerializedCase.of(case_of(text, **state), Blobs(())), ReplayOptions(locate=False))


@pytest.mark.parametrize(
    "misdeed",
    [
        "kill -9 $$",
        "exit 1",
        "echo 'g++: fatal error: Killed signal terminated program cc1plus'; exit 1",
        "echo 'x.cpp:9:1: fatal error: error writing to x.s: No space left on device'; exit 1",
        "echo 'x.cpp:1:10: fatal error: Python.h: No such file or directory'; exit 1",
    ],
)
def test_a_broken_cpp_compiler_is_no_compile_error(tmp_path, misdeed):
    compiler = tmp_path / "g++"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *.cpp*|*c++-header*) {misdeed};; esac\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    torch.compile(lambda x: x.relu())(torch.ones(2))  # Inductor probes the compiler once in a process.
    seen = observed(
        settings={"inductor.cpp.cxx": [str(compiler)], "inductor.cpp_cache_precompile_headers": False}
    )
    assert (seen.outcome, seen.failure) == ("broken", None)


def test_wrong_cpp_is_a_compile_error():
    assert observed(options=planted("compile_error")).failure.signature.type == "CppCompileError"


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EMFILE])
def test_a_cache_that_cannot_be_written_is_the_machines_fault(number):
    assert os.strerror(number) in machine_fault(OSError(number, os.strerror(number), "cache/x.cpp"))
    assert machine_fault(KeyError("buf3")) is None


def test_running_out_of_memory_in_a_reference_run_is_no_wrong_result(monkeypatch):
    backend = {"python": "support.miscompiling.relu"}
    assert observed(backend=backend).failure.kind == "accuracy"
    monkeypatch.setattr(reference_runs, "widen", lambda name, flat: torch.empty(1 << 60, dtype=torch.uint8))
    seen = observed(backend=backend)
    assert (seen.outcome, "ran out of memory" in seen.detail) == ("broken", True)


def test_an_error_of_our_own_is_no_run_time_error(monkeypatch):
    monkeypatch.setattr(accuracy, "identical", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        observed(backend="eager")


def test_update_does_not_record_a_missing_compiler(tmp_path):
    repro = shutil.copytree(TESTS / "fixtures/format_1", tmp_path / "repro")
    before = contents(repro)
    flags = ["--toolchain", "installed", "--update"]
    done = torch_repro("status", repro, *flags, CXX="false", TORCHINDUCTOR_CACHE_DIR=tmp_path / "cache")
    assert (done.status, done.data["repros"][0]["change"]) == (125, "unjudged")
    assert contents(repro) == before
