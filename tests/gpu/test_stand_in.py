"""Whole commands, against a stand-in for CUDA."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.commands import HAS_GPU, capture, environment, torch_repro

HERE = Path(__file__).parent
LATE_FAULT = HERE / "programs" / "late_fault.py"
pytestmark = pytest.mark.skipif(HAS_GPU, reason="the stand-in cannot be mixed with a real GPU")


@pytest.mark.skipif(find_spec("triton") is not None, reason="Triton would look for the real driver")
def test_a_cpu_repro_is_replayed_in_a_fork_on_a_machine_that_has_a_gpu(tmp_path):
    program = (
        "import torch\n"
        "torch.compile(lambda x: x.relu(), options={'cpp.inject_relu_bug_TESTING_ONLY': 'accuracy'})(torch.randn(8))"
    )
    path = os.pathsep.join([str(HERE / "gpu_present"), environment()["PYTHONPATH"]])
    (repro,) = capture(tmp_path, "-c", program, PYTHONPATH=path).repros
    assert (repro.manifest.kind, repro.manifest.verified) == ("accuracy", True)
    assert not repro.manifest.state.random_state.get("cuda")


def test_a_fault_that_surfaces_after_an_unchecked_call_gives_a_repro(tmp_path):
    captured = capture(tmp_path, LATE_FAULT, "rows", flags=["--calls", "1"])
    (repro,) = captured.repros
    manifest = repro.manifest
    assert (manifest.kind, manifest.verified, manifest.origin.call) == ("runtime_error", True, 3)
    assert manifest.summary == "AcceleratorError: CUDA error: an illegal memory access was encountered"
    assert "made up" in manifest.notes[0] and "make.storage" not in repro.source
    assert torch_repro("run", repro.path).status == 10


def test_a_fault_that_needs_the_lost_values_says_how_to_save_them(tmp_path):
    captured = capture(tmp_path, LATE_FAULT, "sevens")
    assert captured.repros == [] and captured.status
    assert "A rerun with --calls 1:3 saves the real ones" in captured.reasons[0]
    (repro,) = capture(tmp_path, LATE_FAULT, "sevens", flags=["--calls", "1:3"]).repros
    assert repro.manifest.verified and not repro.manifest.notes


def test_a_call_is_left_alone_while_the_program_records_a_cuda_graph(tmp_path):
    (program := tmp_path / "records.py").write_text(
        "import torch\n"
        "from support.stand_in_cuda import StandInCuda\n"
        "cuda, compiled = StandInCuda().install(), torch.compile(lambda x: x.log(), backend='eager')\n"
        "cuda.start()\n"
        "for call in range(1, 12):\n"
        "    cuda.records_graph = call in (2, 10)\n"
        "    compiled(torch.full((3,), -1.0 if cuda.records_graph else 1.0))\n"
    )
    captured = capture(tmp_path / "out", program, flags=["--watch-nan"])
    assert (captured.status, captured.data["non_finite"]) == (0, [])
    assert captured.reasons == ["the program records it into a CUDA graph, whose replays are not checked"]
    # Call 11 takes the place of call 10.
    assert (captured.data["calls"], captured.data["checked"]) == (11, 2)
