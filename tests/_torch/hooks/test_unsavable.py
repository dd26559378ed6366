"""What capture says of a call that it cannot save: which function, which argument, and what to do."""

from support.commands import capture

PROGRAM = """\
import torch


def double(weights):
    return weights * 2


def make_backend(offset):
    def backend(graph, examples):
        return graph if offset is not None else None

    return backend


def halve(x):
    return x / 2


torch.compile(double, backend="eager")(torch.ones(2, device="meta"))
torch.compile(halve, backend=make_backend(torch.ones(1)))(torch.ones(2))
"""


def test_the_message_names_the_function_the_part_and_a_remedy(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    done = capture(tmp_path / "out", tmp_path / "job.py")
    of_input, of_backend = done.reasons
    assert "`double` (job.py:5) cannot be saved, because of the input `weights`" in of_input
    assert "pass it an ordinary dense tensor" in of_input
    assert "`halve` (job.py:16) cannot be saved, because of the backend" in of_backend
    assert "Read it from a global variable instead" in of_backend
    assert (done.status, done.repros) == (125, [])
