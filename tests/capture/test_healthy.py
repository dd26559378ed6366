"""Ordinary training code that is compiled correctly gives no repro, and none of it is skipped."""

from pathlib import Path

import pytest

from capture.programs import healthy
from support.commands import capture

# Those that the eager reference could get wrong, whatever the backend.
QUICK = [
    "dropout_in_a_selective_checkpoint",
    "dropout_in_nested_checkpoints",
    "a_checkpoint_under_autocast",
    "dropout_in_a_repeated_region",
    "a_gradient_hook",
]


@pytest.mark.parametrize(
    ("backend", "names"),
    [("aot_eager", QUICK), pytest.param("inductor", healthy.JOBS, marks=pytest.mark.slow)],
)
def test_healthy_jobs_raise_no_alarm(tmp_path, backend, names):
    done = capture(tmp_path, healthy.__file__, backend, *names)
    assert (done.status, done.repros, done.reasons) == (0, [], []), done.stderr
    assert done.data["checked"] == done.data["graphs"] >= len(names)


def test_a_python_float_keeps_its_value_when_a_graph_was_compiled_for_another_size(tmp_path):
    done = capture(tmp_path, healthy.__file__, "aot_eager", "--dynamic", "dropout_in_a_checkpoint")
    assert (done.status, done.repros, done.reasons, done.data["checked"]) == (0, [], [], 2), done.stderr


def test_a_real_collective_is_not_compared_with_a_replays(tmp_path):
    program = Path(healthy.__file__).with_name("collectives.py")
    done = capture(tmp_path / "out", program, tmp_path / "rendezvous", GLOO_SOCKET_IFNAME="lo")
    assert (done.status, done.data["checked"], done.reasons) == (0, 4, []), done.stderr
