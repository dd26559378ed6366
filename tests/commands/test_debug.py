import sys

from support.commands import torch_repro

PROGRAM = """import torch
from support.custom_ops import wrong_when_large

def step(x):
    y = x.abs() + 985
    return y.relu() * 2

compiled = torch.compile(step, backend=wrong_when_large)
for number in range(12):
    compiled(torch.full((3,), float(number)))
"""


def test_one_command_names_the_line_and_keeps_the_minified_form(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    done = torch_repro("debug", "--", sys.executable, "train.py", cwd=tmp_path)
    (repro,), (analysis,) = done.repros, done.data["analyses"]
    assert (done.status, analysis["divergences"][0]["source"]) == (10, "train.py:6"), done.stderr
    assert repro.fresh_minified().manifest.minified.ops_after == 1
    screen = done.stdout.splitlines()[:-1]
    assert any(line.startswith("Where: ") and "train.py:6" in line for line in screen)
    assert len(screen) <= 24
