"""Jobs of several ranks, whose calls are saved while they run and checked once they have ended."""

import signal
from pathlib import Path

import pytest

import torch_repro
from support.commands import capture
from support.commands import torch_repro as command
from torch_repro._store.blobs import Blobs

PROGRAMS = Path(__file__).parent / "programs"


def two_ranks(tmp_path, program, *arguments):
    return capture(
        tmp_path / "out", PROGRAMS / program, tmp_path / "meet", *arguments, GLOO_SOCKET_IFNAME="lo"
    )


def test_a_rank_replays_alone_with_what_its_collective_returned(tmp_path):
    done = two_ranks(tmp_path, "received.py")
    assert (done.status, done.reasons) == (10, []), done.stderr
    (repro,) = done.repros
    assert repro.manifest.verified
    assert torch_repro.load(repro.path).inputs()[-1].tolist() == [1000] * 3
    # No rank waited for a replay.
    assert done.stderr.rindex("has finished") < done.stderr.index("checking graph")


def test_deferred_calls_are_checked_after_the_job_has_been_killed(tmp_path):
    program = "import os, torch\nfrom support.custom_ops import wrong\n"
    program += "torch.compile(lambda x: x.relu(), backend=wrong)(torch.ones(2))\nos.kill(os.getpid(), 9)"
    done = capture(tmp_path, "-c", program, flags=["--defer"])
    assert (done.status, [repro.manifest.kind for repro in done.repros]) == (
        128 + signal.SIGKILL,
        ["accuracy"],
    )


def test_calls_share_one_file_for_an_unchanged_weight(tmp_path):
    first, second = (Blobs((tmp_path / name,), tmp_path / "shared") for name in ("first", "second"))
    digest = first.put(b"weights")
    assert second.put(b"weights") == digest
    assert second.path(digest).parent.name == "second" and second.path(digest).samefile(first.path(digest))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "tensor"])
def test_a_healthy_job_raises_no_alarm(tmp_path, strategy):
    done = two_ranks(tmp_path, "parallel.py", strategy)
    assert (done.status, done.reasons, done.data["uncompiled"]) == (0, [], []), done.stderr
    assert all(graph["checked"] >= 2 for graph in done.data["coverage"])
    assert {graph["rank"] for graph in done.data["coverage"]} == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "tensor"])
def test_a_planted_bug_gives_one_repro_that_replays_in_one_process(tmp_path, strategy):
    done = two_ranks(tmp_path, "parallel.py", strategy, "accuracy")
    assert (done.status, done.reasons, len(done.repros)) == (10, [], 1), done.stderr
    assert command("run", done.repros[0].path).data["verdict"] == "reproduced"


@pytest.mark.slow
def test_a_graph_that_passes_its_device_mesh_on_is_checked(tmp_path):
    done = two_ranks(tmp_path, "parallel_whole.py")
    assert (done.status, done.reasons) == (0, []), done.stderr
    assert {graph["rank"] for graph in done.data["coverage"] if graph["checked"]} == {0, 1}
