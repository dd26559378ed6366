"""Capture of whole jobs: long, concurrent and distributed ones, and from inside."""

import signal
from pathlib import Path

import pytest

from support.commands import capture, python

PROGRAMS = Path(__file__).parent / "programs"
STEPS = PROGRAMS / "steps.py"


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_the_program_is_not_changed(tmp_path, backend):
    plain = python(PROGRAMS / "training.py", backend)
    watched = capture(tmp_path / "out", PROGRAMS / "training.py", backend)
    assert (watched.status, watched.reasons) == (0, []), watched.stderr
    assert watched.stdout.splitlines()[0] == plain.stdout.strip()
    # The static graph's first call, and both shapes of the dynamic one.
    assert (watched.data["graphs"], watched.data["checked"]) == (2, 3)
    assert not (tmp_path / "out").exists()


def test_a_late_crash_names_its_call_and_a_rerun_saves_it(tmp_path):
    first = capture(tmp_path, STEPS, "aborting", 1000, flags=["--no-accuracy"])
    assert (first.status, first.repros) == (128 + signal.SIGABRT, [])
    assert "call 991, whose inputs were not saved; a rerun with --calls 981:991" in first.reasons[0]
    (repro,) = capture(tmp_path, STEPS, "aborting", 1000, flags=["--calls", "981:991"]).repros
    assert (repro.manifest.kind, repro.manifest.verified, repro.manifest.origin.call) == ("crash", True, 991)


def test_an_error_is_caught_on_any_call(tmp_path):
    done = capture(tmp_path, STEPS, "raising", 1000, flags=["--no-accuracy"])
    (manifest,) = (repro.manifest for repro in done.repros)
    assert (done.status, manifest.kind, manifest.verified, manifest.origin.call) == (
        1,
        "runtime_error",
        True,
        991,
    )


def test_stop_after_first_ends_the_job(tmp_path):
    done = capture(tmp_path, STEPS, "wrong", 10**9, flags=["--stop-after-first"])
    assert (done.status, [repro.manifest.kind for repro in done.repros]) == (10, ["accuracy"])
    assert "finished" not in done.stdout


def test_a_hang_is_captured(tmp_path):
    done = capture(tmp_path, STEPS, "hanging", 1, flags=["--timeout", "3"])
    (manifest,) = (repro.manifest for repro in done.repros)
    assert (done.status, manifest.kind, manifest.verified, manifest.signature.phase) == (
        10,
        "hang",
        True,
        "run",
    )


def test_a_program_that_compiles_nothing_is_not_called_healthy(tmp_path):
    done = capture(tmp_path, "-c", "print('hello')")
    assert (done.status, done.data["graphs"]) == (125, 0)
    assert done.stdout.startswith("hello\n")


def test_threads_and_children_are_watched(tmp_path):
    done = capture(tmp_path, PROGRAMS / "concurrent_work.py")
    assert done.status == 10, done.stderr
    assert [[op for op in ("sin", "cos", "tan") if f".{op}()" in r.source] for r in done.repros] == [
        ["cos"],
        ["sin"],
        ["tan"],
    ]


def test_what_cannot_be_saved_is_named(tmp_path):
    program = "import torch; torch.compile(lambda x: x + 1, backend=lambda graph, _: graph)(torch.ones(2))"
    done = capture(tmp_path, "-c", program)
    assert done.status == 125
    assert "<lambda> can be neither imported nor copied" in done.reasons[0]


def test_the_context_manager_captures_its_block_alone(tmp_path):
    program = """
import torch, torch_repro
from support.custom_ops import wrong
with torch_repro.capture(out="out") as account:
    torch.compile(lambda x: x.relu(), backend=wrong)(torch.randn(4))
torch.compile(lambda x: x.relu() * 2, backend=wrong)(torch.randn(4))
print(account.graphs, account.checked, torch_repro.load(account.repros[0]).kind)
"""
    done = python("-c", program, cwd=tmp_path)
    assert done.stdout.split() == ["1", "1", "accuracy"], done.stderr


@pytest.mark.slow
def test_two_ranks_of_ddp(tmp_path):
    # torchrun and the ranks meet through files, as a TCP store would listen on every interface.
    run = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
        "--rdzv-backend=c10d",
    ]
    run += [f"--rdzv-endpoint={tmp_path / 'agents'}", "--rdzv-conf=store_type=file"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}
    done = capture(tmp_path / "out", *run, PROGRAMS / "ddp.py", tmp_path / "ranks", **variables)
    assert (done.status, done.reasons, done.data["graphs"]) == (10, [], 6), done.stderr
    piece, collective = sorted(done.repros, key=lambda repro: "all_reduce" in repro.source)
    assert piece.source.count("linear(") == 1
    assert collective.manifest.state.process_groups == {"0": 2}
    assert all(repro.manifest.verified and repro.manifest.origin.rank in (0, 1) for repro in done.repros)
