"""How often, and when, workers call the C++ compiler."""

import os
import shlex
from dataclasses import replace

import pytest

from support.cases import case_of, planted
from support.written import filed
from torch_repro._case.serialized import SerializedCase
from torch_repro._commands.minify import MinifyOptions, minify
from torch_repro._progress import Progress
from torch_repro._replay import judge
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import Replay
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

pytestmark = pytest.mark.slow

TWO_KERNELS = """
def graph(x):
    relu = x.relu()
    mm = relu @ x
    cos = mm.cos()
    return (cos,)

def inputs(make):
    return [make.randn((16, 16))]
"""
REFUSING = "{ echo 'error: this compiler accepts nothing'; exit 1; }"


def launch_with(tmp_path, on_kernel):
    """`on_kernel` is a shell command that runs before each build of a kernel."""
    compiler = tmp_path / "g++"
    compiler.write_text(
        f"""#!/bin/sh
cd_back=$PWD
for word; do case $word in *.main.cpp) cd {shlex.quote(str(tmp_path))}; {on_kernel}; cd "$cd_back";; esac; done
exec g++ "$@"
"""
    )
    compiler.chmod(0o755)
    variables = {
        "CXX": str(compiler),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }
    return Launch(environment=os.environ | variables)


def observe(workers, tmp_path, case, **options):
    task = Replay(SerializedCase.of(case, Blobs((tmp_path,))), ReplayOptions(**options))
    return judge.observe(workers, task, {})


def test_a_kernel_that_does_not_build_is_tried_once_in_the_search_and_again_to_confirm(tmp_path):
    launch = launch_with(tmp_path, 'grep -q "compile error" "$word" && echo >> builds')
    case = case_of(TWO_KERNELS.replace("relu @ x", "relu + x"), options=planted("compile_error"))

    def builds():
        return (tmp_path / "builds").read_text().count("\n")

    with Workers(launch, "fork", 1, "built") as workers:
        first = observe(workers, tmp_path, case).failure
        assert (first.kind, builds()) == ("compile_error", 1)
        again = observe(workers, tmp_path, case).failure
        assert (again.signature, again.summary, builds()) == (first.signature, first.summary, 1)
        assert (
            observe(workers, tmp_path, replace(case, state=replace(case.state, options={}))).outcome
            == "passed"
        )
    with Workers(launch, "fork", 1, "probed") as fresh:
        assert observe(fresh, tmp_path, case, recorded=first).failure.signature == first.signature
    assert builds() == 2


def test_a_repeated_error_does_not_call_the_toolchain_into_doubt_again(tmp_path):
    case = case_of(TWO_KERNELS.replace("relu @ x", "relu + x"), options=planted("compile_error"))
    with Workers(launch_with(tmp_path, "echo >> builds"), "fork", 1, "built") as workers:
        assert [observe(workers, tmp_path, case).failure.kind for _ in range(2)] == ["compile_error"] * 2
    # One is the kernel, and the other is `x + 1`.
    assert (tmp_path / "builds").read_text().count("\n") == 2


def test_a_check_of_the_syntax_builds_nothing_and_finds_the_error_of_a_later_kernel(tmp_path):
    text = TWO_KERNELS.replace("x.relu()", "x.sin()").replace("mm.cos()", "mm.relu()")
    healthy, faulty = case_of(text), case_of(text, options=planted("compile_error"))
    launch, shortcut = launch_with(tmp_path, "true"), {"last_step": "syntax_check"}
    with Workers(launch, "persistent", 1, "cold") as workers:
        assert observe(workers, tmp_path, healthy, **shortcut).outcome == "passed"
        assert len(list(tmp_path.glob("cache/*/*.main.cpp"))) == 2
        assert not list(tmp_path.glob("cache/*/*.main.so"))
        checked = observe(workers, tmp_path, faulty, **shortcut).failure
        built = observe(workers, tmp_path, faulty).failure
        assert (checked.signature, checked.summary) == (built.signature, built.summary)
        assert observe(workers, tmp_path, healthy).outcome == "passed"


@pytest.mark.parametrize(("on_kernel", "outcome"), [("true", "failed"), (REFUSING, "broken")])
def test_an_error_of_syntax_counts_only_if_a_trivial_kernel_passes_the_same_check(
    tmp_path, on_kernel, outcome
):
    case = case_of(TWO_KERNELS.replace("relu @ x", "relu + x"), options=planted("compile_error"))
    with Workers(launch_with(tmp_path, f'echo "$*" >> builds; {on_kernel}'), "fork", 1, "built") as workers:
        assert observe(workers, tmp_path, case, last_step="syntax_check").outcome == outcome
    assert ["-fsyntax-only" in line for line in (tmp_path / "builds").read_text().splitlines()] == [
        True,
        True,
    ]


def test_a_correct_kernel_has_its_syntax_checked_only_once(tmp_path):
    case = case_of(TWO_KERNELS.replace("relu @ x", "relu + x"))
    with Workers(launch_with(tmp_path, "echo >> builds"), "fork", 1, "built") as workers:
        seen = [observe(workers, tmp_path, case, last_step="syntax_check").outcome for _ in range(2)]
    assert (seen, (tmp_path / "builds").read_text()) == (["passed", "passed"], "\n")


@pytest.mark.parametrize("is_in_syntax", [True, False])
def test_minify_builds_its_candidates_only_if_a_check_of_the_syntax_misses_the_error(
    tmp_path, monkeypatch, is_in_syntax
):
    refusing = "{ echo 'collect2: error: no maximum'; exit 1; }"
    checking = "" if is_in_syntax else "*-fsyntax-only*) ;; "
    launch = launch_with(
        tmp_path, f'case "$*" in {checking}*) grep -q clamp_min "$word" && {refusing};; esac'
    )
    for name in ("CXX", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, launch.environment[name])
    repro = Repro.open(filed(tmp_path / "repros", case_of(TWO_KERNELS)))
    before = set(tmp_path.glob("cache/*/*.main.so"))
    result = minify(repro, MinifyOptions(), Progress())
    assert (result.record.complete, [node.op for node in result.case.graph.nodes]) == (True, ["relu"])
    assert (set(tmp_path.glob("cache/*/*.main.so")) == before) == is_in_syntax


def test_a_worker_that_is_prepared_for_kernels_has_built_none(tmp_path):
    with Workers(launch_with(tmp_path, "echo >> builds"), "fork", 1, "headers") as workers:
        assert observe(workers, tmp_path, case_of(TWO_KERNELS)).outcome == "passed"
    assert (len(list(tmp_path.glob("cache/*/*.main.cpp"))), (tmp_path / "builds").read_text()) == (3, "\n\n")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) == 1, reason="one core builds one kernel at a time")
def test_the_kernels_of_a_graph_are_built_at_the_same_time(tmp_path):
    # Each build waits for the other to start, and leaves a mark if that never happens.
    waiting = (
        "touch started.$$; for _ in $(seq 300); do [ $(ls started.* | wc -l) = 2 ] && break; sleep 0.1; done; "
        "[ $(ls started.* | wc -l) = 2 ] || touch alone"
    )
    with Workers(launch_with(tmp_path, waiting), "persistent", 1, "cold") as workers:
        assert observe(workers, tmp_path, case_of(TWO_KERNELS)).outcome == "passed"
    assert (len(list(tmp_path.glob("started.*"))), (tmp_path / "alone").exists()) == (2, False)


def test_a_compiler_that_knows_the_vector_flags_and_cannot_build_with_them_gives_no_verdict(tmp_path):
    launch = launch_with(tmp_path, 'case "$*" in *CPU_CAPABILITY_*) echo "error: no vectors"; exit 1;; esac')
    with Workers(launch, "persistent", 1, "cold") as workers:
        assert observe(workers, tmp_path, case_of(TWO_KERNELS)).outcome == "broken"
