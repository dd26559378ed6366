"""What a program gave its backend, a replay of the stored and moved repro gives it too."""

from pathlib import Path

import pytest

from capture.programs import kept
from support.commands import capture
from support.observer import read_log
from torch_repro._replay import judge, stored
from torch_repro._store.repro import Repro, find_repros
from torch_repro._workers.launch import machine_isas

# Not the widest, so that a replay has to ask for it.
ISA = {"ATEN_CPU_CAPABILITY": "default"} if machine_isas() else {}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


@pytest.fixture(scope="module")
def repros(root):
    done = capture(root / "out", kept.__file__, flags=["--no-accuracy"], WITNESS_LOG=root / "program", **ISA)
    assert (done.status, done.reasons) == (10, []), done.stderr
    moved = (root / "out").rename(root / "moved")
    found = map(Repro.open, find_repros(moved))
    return {repro.manifest.summary.removeprefix("Seen: "): repro for repro in found}


@pytest.fixture(scope="module")
def workers(root, repros):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WITNESS_LOG", str(root / "replay"))
        with stored.warm_workers(repros["dtypes"], 1, build=False) as workers:
            yield workers


@pytest.mark.parametrize("name", kept.SCENARIOS)
def test_a_replay_has_the_programs_facts(name, root, repros, workers):
    repro = repros[name]
    subject = stored.serialized_case_of(repro, stored.case_of(repro))
    verdict = judge.judge(
        workers, subject, stored.failure_of(repro.manifest), stored.replay_options_of(repro.manifest), {}
    )
    assert (repro.manifest.verified, verdict.value) == (True, "reproduced"), verdict.detail
    program, replay = (read_log(root / log)[name] for log in ("program", "replay"))
    expected = kept.SCENARIOS[name][1]
    assert {key: program[key] for key in expected} == expected
    assert replay == program


def test_the_arguments_of_compile_are_recorded(repros):
    assert repros["full_graph"].manifest.state.fullgraph
    assert repros["related_symbols"].manifest.state.dynamic
    assert not repros["leaves"].manifest.state.backward


def test_a_late_failure_names_its_call(repros):
    assert repros["later_shape"].manifest.origin.call == 3


def test_what_must_be_imported_is_recorded(repros):
    repro = repros["imported_op"]
    assert "support.custom_ops" in repro.manifest.imports
    assert "support.custom_ops" in (repro.path / "BUILD.bazel").read_text()


def test_no_secret_or_path_is_written(root, repros):
    for repro in repros.values():
        text = "".join(file.read_text() for file in repro.path.iterdir() if file.is_file())
        for private in ("hunter2", str(root), f" {Path(__file__).parent}"):
            assert private not in text
