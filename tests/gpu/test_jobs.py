"""Whole jobs, whose rounding, random numbers and faults only a real GPU has."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.cuda]
HEALTHY = [
    "transformer",
    "compiled_block",
    "convolutions",
    "flex",
    "atomic_adds",
    "compiled_optimizer",
    "inputs_on_cpu",
]


def test_a_wrong_relu_beside_dropout_is_minified_to_that_relu(machine, tmp_path):
    (repro,) = machine.capture(tmp_path, "jobs.py", "wrong_relu").repros
    assert [cause.ops for cause in repro.manifest.signature.causes] == [("relu",)]
    assert machine.run("minify", repro.path).data["ops_after"] == 1
    assert machine.line_with("jobs.py", "# relu") in (repro.path / "minified" / "repro.py").read_text()


@pytest.mark.parametrize("job", HEALTHY)
def test_a_healthy_job_is_checked_and_gives_no_false_alarm(machine, tmp_path, job):
    captured = machine.capture(tmp_path, "jobs.py", job, flags=["--watch-nan"])
    assert (captured.status, captured.data["repros"], captured.reasons) == (0, [], [])
    assert captured.data["checked"]


def test_a_job_can_record_a_cuda_graph_in_a_call_that_was_due_for_a_check(machine, tmp_path):
    captured = machine.capture(tmp_path, "jobs.py", "own_cuda_graph", flags=["--watch-nan"])
    assert (captured.status, captured.data["repros"]) == (0, [])
    assert captured.reasons == ["the program records it into a CUDA graph, whose replays are not checked"]


def test_an_index_out_of_range_is_the_jobs_own_error_at_its_own_line(machine, tmp_path):
    captured = machine.capture(tmp_path, "jobs.py", "unknown_tokens")
    (reason,) = captured.reasons
    assert captured.repros == [] and "the program's own" in reason
    assert f"in `embedding` at {machine.line_with('jobs.py', '# embedding')}" in reason
