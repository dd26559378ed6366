"""Each flag of `minify` and `analyze` does what its help says."""

import json
import shutil
from pathlib import Path

import pytest

from support.written import contents
from targets.samples import write_files
from torch_repro._cli.main import main
from torch_repro._replay.tasks import Replay
from torch_repro._store.repro import Repro
from torch_repro._workers.pool import Workers

pytestmark = pytest.mark.usefixtures("answer")

VERBS = ["minify", "analyze"]


@pytest.fixture(autouse=True)
def repro(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_files(tmp_path / "x")


def run(*arguments):
    status = main([*arguments, "--json-file", "said.json"])
    return status, json.loads(Path("said.json").read_text())


def test_a_budget_ends_the_search_and_resume_goes_on():
    assert run("minify", "x", "--out", "whole")[1]["complete"]
    assert not run("minify", "x", "--out", "a", "--budget", "0.000001")[1]["complete"]
    assert run("minify", "x", "--out", "b", "--resume", "a", "--max-queries", "2")[1]["queries"] == 2
    for earlier, out in ("bc", "cd"):
        assert run("minify", "x", "--out", out, "--resume", earlier)[0] == 0
        assert contents(Path(out)) == contents(Path("whole"))


@pytest.mark.parametrize("verb", VERBS)
def test_jobs_and_timeout_reach_the_workers(verb, answer, monkeypatch):
    counts = []

    def start(self, *args, count, **options):
        self.count = 1
        counts.append(count)

    monkeypatch.setattr(Workers, "__init__", start)
    assert run(verb, "x", "--jobs", "7", "--timeout", "321")[0] == 0
    assert (counts[0], answer.timeouts[Replay]["compile"]) == (7, 321)


@pytest.mark.parametrize("verb", VERBS)
def test_missing_blobs_come_from_a_directory_or_are_made_up(verb):
    shutil.move("x/storages", "saved")
    assert run(verb, "x", "--out", "a")[0] == 2
    assert run(verb, "x", "--out", "a", "--save-dir", "saved")[0] == 0
    status, data = run(verb, "x", "--out", "b", "--random-data")
    said = Repro.open(Path("b")).manifest.random_data if verb == "minify" else "random" in data["notes"][0]
    assert (status, said) == (0, True)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    "flags", [["--backend", "eager"], ["--accuracy"], ["--strict-accuracy"], ["--check-str", "not said"]]
)
def test_flags_that_rule_the_failure_out(verb, flags):
    assert run(verb, "x", "--no-accuracy" if flags[0] == "--backend" else "--only-fwd", *flags)[0] == 12


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("condition", "flags"),
    [
        ('torch.is_autocast_enabled("cpu")', ["--autocast"]),
        (
            "isinstance(module.graph.output_node().args[0][0].meta['example_value'].numel(), torch.SymInt)",
            ["--tracing-mode", "symbolic"],
        ),
    ],
)
def test_flags_that_bring_the_failure_out(tmp_path, verb, condition, flags):
    write_files(tmp_path / "y", f'if {condition}: raise NotImplementedError("no lowering")')
    assert [run(verb, "y", *given)[0] for given in (["--no-autocast"], flags)] == [12, 0]


def test_analyze_takes_a_result_and_sources_and_stops_at_so_many_workarounds(repro):
    (repro.path / "repro.py").write_text(
        repro.source.replace("torch.relu(sin)", "torch.relu(sin)  # model.py:2")
    )
    Path("code").mkdir()
    Path("code/model.py").write_text("def forward(x):\n    return our_activation(x)\n")
    assert run("minify", "x", "--out", "small")[0] == 0
    Path("small/report.md").write_text("The report of small.\n")
    status, data = run("analyze", "x", "--minified", "small", "--source", "code", "--max-workarounds", "1")
    assert (status, len(data["workarounds"])) == (0, 1)
    assert Path("x/analysis/report.md").read_text().startswith("The report of small.")
    assert "our_activation" in Path("x/analysis/report.html").read_text()
    assert run("analyze", "x", "--minified", "x")[0] == 2
