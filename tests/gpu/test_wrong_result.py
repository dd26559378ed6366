"""A planted wrong result in a generated Triton kernel, from capture to analysis."""

import pytest


def test_a_wrong_relu_is_captured_minified_and_analyzed(machine, tmp_path):
    captured = machine.capture(tmp_path, "own_kernel.py", "wrong_result")
    (repro,) = captured.repros
    assert (repro.manifest.kind, repro.manifest.verified) == ("accuracy", True)
    assert repro.manifest.toolchain.triton

    assert machine.run("minify", repro.path).data["ops_after"] == 1
    minified = repro.path / "minified"
    assert "relu" in (minified / "standalone.py").read_text()
    assert machine.python(minified / "standalone.py").status == 10
    # Triton computes what the kernel says, so the bug is not Triton's.
    assert not (minified / "kernel.py").exists()

    analysis = machine.run("analyze", repro.path).data
    # The buffers that the user's kernels write to are right.
    assert [item["source"] for item in analysis["divergences"]] == [
        machine.line_with("own_kernel.py", "# relu")
    ]
    assert "tl.load" in (repro.path / "analysis" / "report.html").read_text()


@pytest.mark.parametrize(
    "program",
    [
        ["planted.py"],
        pytest.param(["planted.py", "healthy_cuda_graphs"], marks=pytest.mark.slow),
    ],
)
def test_a_healthy_program_gives_no_false_alarm(machine, tmp_path, program):
    captured = machine.capture(tmp_path, *program)
    assert (captured.status, captured.data["repros"], captured.data["skipped"]) == (0, [], [])
    assert captured.data["checked"]


def test_a_users_kernel_is_checked_in_its_graph_and_not_against_plain_python(machine, tmp_path):
    captured = machine.capture(tmp_path, "own_kernel.py")
    assert (captured.status, captured.data["repros"]) == (0, []) and captured.data["checked"]
    (skipped,) = captured.data["skipped"]
    assert skipped["graph"] is None and "only its graphs" in skipped["reason"]
    assert "it is a Triton kernel" in skipped["reason"]


@pytest.mark.slow
def test_a_result_that_is_wrong_only_when_a_cuda_graph_is_replayed(machine, tmp_path):
    (repro,) = machine.capture(tmp_path, "planted.py", "cuda_graphs").repros
    assert (repro.manifest.kind, repro.manifest.verified) == ("accuracy", True)
    minified = machine.run("minify", repro.path).data
    assert minified["ops_after"] <= 1 and any("triton.cudagraphs" in need for need in minified["needs"])
    assert machine.python(repro.path / "minified" / "standalone.py").status == 10


@pytest.mark.slow
def test_a_replay_takes_the_config_that_the_autotuner_chose_in_the_program(machine, tmp_path):
    (repro,) = machine.capture(tmp_path, "tuned.py").repros
    assert (repro.manifest.verified, repro.manifest.attempts) == (True, 1)
    assert [config["XBLOCK"] for config in repro.manifest.state.autotuned.values()] == [128]
    manifest = repro.path / "repro.yaml"
    manifest.write_text(manifest.read_text().replace("XBLOCK: 128", "XBLOCK: 512"))
    assert machine.run("run", repro.path).data["verdict"] == "passed"
