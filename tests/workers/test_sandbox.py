"""The scratch directory in which the user's code is replayed."""

import signal

from support.commands import python

TRIAL = """
import signal, sys
from torch_repro._torch.worker.source.sandbox import sandbox

with sandbox():
    open("written", "w").close()
    if sys.argv[1] == "killed":
        signal.raise_signal(signal.SIGKILL)
"""


def test_what_a_killed_trial_leaves_is_removed_by_the_next(tmp_path):
    assert python("-c", TRIAL, "killed", TMPDIR=tmp_path).status == -signal.SIGKILL
    assert len(list(tmp_path.glob("*/written"))) == 1
    assert python("-c", TRIAL, "finishes", TMPDIR=tmp_path).status == 0
    assert list(tmp_path.iterdir()) == []
