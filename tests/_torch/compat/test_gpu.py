"""What is particular to CUDA, against a stand-in that follows its documented behaviour."""

import pytest
import torch

from support.cases import case_of
from support.stand_in_cuda import ILLEGAL_ACCESS, StandInCuda
from torch_repro._case.serialized import SerializedCase
from torch_repro._errors import MachineFault
from torch_repro._failures.failure import Failure
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Signature
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import gpu
from torch_repro._torch.errors import machine
from torch_repro._torch.errors.signature import failure_of
from torch_repro._torch.worker import reference_runs
from torch_repro._torch.worker.observe import observe


@pytest.fixture
def cuda(monkeypatch):
    stand_in = StandInCuda().install(monkeypatch.setattr)
    stand_in.start()
    return stand_in


def one_op(line, device="cuda:0", **state):
    text = f"""
        def graph(x):
            y = {line}
            return (y,)
        def inputs(make):
            return [make.randn((1, 1, 3), device="{device}")]
    """
    return case_of(text, **state)


@pytest.mark.parametrize(
    ("message", "says"),
    [
        (
            "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
            "ran out of memory",
        ),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "ran out of memory"),
        ("Triton Error [CUDA]: out of memory", "ran out of memory"),
        ("Found no NVIDIA driver on your system.", "no driver"),
        ("The NVIDIA driver on your system is too old (found version 11040).", "does not suit"),
        ("CUDA error: uncorrectable ECC error encountered", "has failed"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "Another process"),
        ("libcuda.so cannot found!\nPlease make sure GPU is set up", "TRITON_LIBCUDA_PATH"),
        ("Failed to find C compiler. Please specify via CC environment variable", "Install gcc"),
        ("CUDA_HOME environment variable is not set.", "CUDA toolkit"),
        (ILLEGAL_ACCESS, None),
        ("out of resource: shared memory, Required: 262144, Hardware limit: 232448", None),
    ],
)
def test_a_fault_of_the_gpu_or_its_driver_is_the_machines(message, says):
    found = machine.machine_fault(RuntimeError(message))
    assert says in found if says else found is None


def test_a_kernels_fault_has_one_signature_wherever_it_surfaces(cuda):
    cuda.fault = ILLEGAL_ACCESS
    surfaced = [
        (
            torch.AcceleratorError(
                f"{ILLEGAL_ACCESS}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1"
            ),
            "run",
        ),
        (RuntimeError("Triton Error [CUDA]: an illegal memory access was encountered"), "compile"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`"), "run"),
    ]
    (failure,) = {failure_of(error, phase) for error, phase in surfaced}
    assert failure.kind == "runtime_error"
    assert not failure.is_same(failure_of(torch.AcceleratorError("CUDA error: misaligned address"), "run"))
    where_it_surfaced = Signature("run", "RuntimeError", f"Triton Error {failure.message}", ("__call__",))
    assert Failure("runtime_error", where_it_surfaced).recurs_in(failure)


def test_an_error_of_cublas_is_no_fault_of_a_kernel_while_the_gpu_works(cuda):
    assert gpu.kernel_fault(RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED")) is None


def test_an_optional_step_does_not_swallow_a_lost_gpu(cuda):
    with pytest.raises(MachineFault, match="left the GPU unusable"), machine.tolerating_errors():
        cuda.fault = ILLEGAL_ACCESS
        torch.cuda.synchronize()


@pytest.mark.parametrize(
    ("line", "state", "has_slack"),
    [
        ("torch.matmul(x, x)", {}, False),
        ("torch.matmul(x, x)", {"flags": {"matmul_precision": "high"}}, True),
        ("torch.matmul(x, x)", {"flags": {"cuda.matmul.fp32_precision": "tf32"}}, True),
        (
            "torch.matmul(x, x)",
            {"flags": {"matmul_precision": "high"}, "env": {"NVIDIA_TF32_OVERRIDE": "0"}},
            False,
        ),
        ("torch.conv1d(x, x)", {}, True),
        ("torch.conv1d(x, x)", {"flags": {"cudnn.allow_tf32": False}}, False),
        ("torch.ops.prims.convert_element_type.default(x, torch.float64)", {}, False),
    ],
)
def test_float32_gets_the_slack_of_tf32_only_where_that_is_on(line, state, has_slack):
    values = torch.rand(1000) + 0.1
    perturb = reference_runs.perturbations(one_op(line, **state))[0]
    assert ((perturb("x", values) / values - 1).abs().max() > 1e-4) == has_slack


def test_another_ranks_case_moves_to_the_workers_gpu_with_its_generator():
    case = one_op('x.to("cuda:3")', "cuda:3", random_state={"cpu": "a", "cuda": "b"})
    moved = SerializedCase.of(case, Blobs(())).case()
    assert (moved.device, moved.graph.nodes[0].args[1]) == ("cuda:0", "cuda:0")
    assert moved.state.random_state == {"cpu": "a", "cuda": "b"}


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("x.cuda()", "cuda"),
        ('x.to(torch.device("cuda:2"))', "cuda:2"),
        ('torch.ones(2, device="cuda")', "cuda"),
        ('torch.amp._enter_autocast("cuda", None, False, None)', "cpu"),
    ],
)
def test_a_graph_needs_a_gpu_if_it_moves_its_inputs_there(line, device):
    assert one_op(line, "cpu").device == device


def test_float64_is_no_reference_for_a_graph_that_draws_on_the_gpu(cuda, monkeypatch):
    def references():
        return reference_runs.ReferenceRuns(Loaded(one_op("x.sin()", "cpu"), Blobs(())))

    assert references().exact
    # The generator moves as far in every run, and in float64 too.
    offset = [0]
    monkeypatch.setattr(torch, "manual_seed", lambda seed: offset.__setitem__(0, 0))
    monkeypatch.setattr(torch.Tensor, "sin", lambda x: offset.__setitem__(0, 4) or x * 2)
    monkeypatch.setattr(
        torch.cuda, "get_rng_state", lambda device=None: torch.tensor(offset, dtype=torch.uint8)
    )
    assert references().is_random and not references().exact


def test_generated_code_gets_no_old_values_from_the_allocator(monkeypatch):
    guards, old = torch._C._dynamo.guards, torch.arange(6.0)
    monkeypatch.setattr(
        guards, "_empty_strided_cuda", lambda size, stride, dtype: old.as_strided(size, stride)
    )
    with gpu.patterned_memory():
        buffer = guards._empty_strided_cuda((2, 2), (3, 1), torch.float32)
    assert (buffer.stride(), len(old.unique())) == ((3, 1), 1)


@pytest.mark.parametrize("device", ["xpu", "mps"])
def test_another_accelerator_is_refused_by_name(device):
    seen = observe(SerializedCase.of(one_op("x.sin()", f"{device}:0"), Blobs(())), ReplayOptions())
    assert seen.outcome == "broken" and f"`{device}`" in seen.detail


@pytest.mark.parametrize("in_checkpoint", [False, True])
def test_a_fault_in_eager_is_blamed_on_the_operation_that_launched_it(cuda, monkeypatch, in_checkpoint):
    last = "torch.ops.higher_order.tag_activation_checkpoint(subgraph_0, y)" if in_checkpoint else "y.cos()"
    text = f"""
        def subgraph_0(a):
            b = a.cos()
            return (b,)
        def graph(x):
            y = x.sin()
            z = {last}
            return (z,)
        def inputs(make):
            return [make.randn((3,))]
    """
    inputs = Loaded.inputs
    # Copying the inputs to a GPU waits for it.
    monkeypatch.setattr(
        Loaded, "inputs", lambda *args, **kwargs: gpu.synchronize() or inputs(*args, **kwargs)
    )
    monkeypatch.setattr(torch.Tensor, "sin", lambda x: setattr(cuda, "fault", ILLEGAL_ACCESS) or x)
    seen = observe(SerializedCase.of(case_of(text), Blobs(())), ReplayOptions())
    assert seen.outcome == "invalid" and "without compiling too in `sin`" in seen.detail
