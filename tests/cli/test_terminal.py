"""What commands show on a real terminal, in a pipe, and where `rich` is not installed."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pyte
import pytest

from support.cases import case_of
from support.commands import environment, torch_repro
from support.written import filed
from targets.samples import write_files
from torch_repro._capture.summary import Skip, SummaryBuilder
from torch_repro._cli import terminal
from torch_repro._cli.capture_summary import skip_lines

WIDTH = 120
WITHOUT_RICH = (
    "import sys; sys.modules['rich'] = None; from torch_repro._cli.main import main; sys.exit(main())"
)

CHAIN = """
def backend(module, examples):
    if "relu" in [node.target for node in module.graph.nodes]:
        raise NotImplementedError("no lowering")
    return module

def graph(x):
    y = x.sin().cos().relu().neg()
    return (y,)

def inputs(make):
    return [make.randn((2,))]
"""
PROGRAM = """
import torch

@torch.compile(backend="eager")
def step(x):
    y = x.sin()
    print("step", end=" ", flush=True)
    return y.cos()

for size in (2, 3):
    step(torch.ones(size))
print("done")
"""


def on_terminal(*arguments, cwd):
    """The exit status, the lines that stay on the screen, and all the text that was ever drawn."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 100, WIDTH, 0, 0))
    variables = environment(TERM="xterm", COLUMNS=WIDTH, PYTHONUTF8=1)
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=cwd, env=variables, stdin=theirs, stdout=theirs, stderr=theirs
    ) as child:
        os.close(theirs)
        drawn = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 1 << 16):
                drawn += piece
    os.close(ours)
    screen = pyte.Screen(WIDTH, 100)
    pyte.ByteStream(screen).feed(drawn)
    assert not screen.cursor.hidden
    return (
        child.returncode,
        [line.rstrip() for line in screen.display if line.strip()],
        re.sub(r"\x1b\[[\d;?]*\w", "", drawn.decode()),
    )


def test_minify_has_a_live_line_that_leaves_no_trace(tmp_path):
    repro = filed(tmp_path, case_of(CHAIN, backend={"python": "backend"}))
    status, lines, drawn = on_terminal("-m", "torch_repro", "minify", repro, cwd=tmp_path)
    assert status == 0
    assert re.search(r"0:00:\d\d minifying: 4 operations, 8 bytes", drawn)
    assert re.search(r"\d:\d\d:\d\d confirming .*: 1 operation, 4 bytes, \d+ trials", drawn)
    assert lines[0] == "def graph(x):"
    assert any(
        line.startswith("Reduced 4 operations to 1, and 8 bytes of tensors to 4 bytes (") for line in lines
    )


def test_the_live_line_of_capture_draws_over_nothing_that_the_program_wrote(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    status, lines, drawn = on_terminal(
        "-m", "torch_repro", "capture", "--", sys.executable, "job.py", cwd=tmp_path
    )
    assert status == 0
    assert re.search(r"\d:\d\d:\d\d checking graph 1, call 1: 1 operation, 8 bytes", drawn)
    assert " ".join(lines).startswith("step step done 4 graphs seen, 4 of 4 calls checked, 0 repros.")
    assert not any("checking" in line for line in lines)


def test_explain_has_a_table_for_each_finding(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    status, lines, _ = on_terminal(
        "-m", "torch_repro", "explain", "--", sys.executable, "job.py", cwd=tmp_path
    )
    titles = [line for line in lines if line in ("Graphs", "Graph breaks", "Recompiles")]
    assert (status, len(titles)) == (0, 3)
    assert "step at job.py:7" in lines[lines.index("Graph breaks") + 3]
    assert lines[-1].startswith("4 graphs, 1 graph break, 2 recompiles")


@pytest.mark.parametrize(
    ("start", "is_table"), [(("-m", "torch_repro"), True), (("-c", WITHOUT_RICH), False)]
)
def test_status_is_a_table_with_rich_and_plain_without_and_text_stays_text(tmp_path, start, is_table):
    write_files(tmp_path / "bug", owner="[bold]:smile:\x1b[2J")
    status, lines, _ = on_terminal(*start, "status", cwd=tmp_path)
    assert status == 0
    assert any("\N{BOX DRAWINGS LIGHT HORIZONTAL}" in line for line in lines) == is_table
    assert lines[-2].endswith("[bold]:smile:\\x1b[2J")


def test_in_a_pipe_each_phase_is_a_plain_line_and_the_log_has_every_process(tmp_path):
    repro = filed(tmp_path, case_of(CHAIN, backend={"python": "backend"}))
    done = torch_repro("minify", repro, TORCH_REPRO_LOG=1)
    assert "\x1b" not in done.stderr
    assert "torch-repro: minifying: 4 operations, 8 bytes\n" in done.stderr
    assert len(set(re.findall(r"pid (\d+) (?:main|server):", done.stderr))) > 2
    assert "NotImplementedError: no lowering" in done.stderr
    assert torch_repro("status", tmp_path).stderr == ""


def test_a_note_is_said_once_in_a_command(capsys):
    for note in ("one", "two", "one"):
        terminal.say(note)
    terminal.forget_notes()
    assert capsys.readouterr().err == "torch-repro: one\ntorch-repro: two\n"


def test_skips_with_one_reason_share_a_line():
    said = []
    builder = SummaryBuilder(said.append)
    for skip in (Skip("it is sparse", 1, 0), Skip("it is sparse", 1, 1), Skip("it is empty", 2)):
        builder.skip(skip)
    assert said == ["rank 0, graph 1: it is sparse", "graph 2: it is empty"]
    assert skip_lines(builder.summary) == [
        "Skipped: rank 0, graph 1; rank 1, graph 1: it is sparse",
        "Skipped: graph 2: it is empty",
    ]
