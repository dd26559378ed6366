"""Confirms a reduced case in a fresh process, and writes it with its script and report."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.trace import Trace
from torch_repro._compat import switches
from torch_repro._errors import Exit
from torch_repro._reduce.oracle import WorkerOracle
from torch_repro._reduce.report import report_text
from torch_repro._reduce.standalone import scripts_for
from torch_repro._replay import judge
from torch_repro._replay.filing import write_repro
from torch_repro._replay.subject import Plan, Subject
from torch_repro._replay.verdict import Failure, Verdict
from torch_repro._replay.workers import Job, Pending, Workers
from torch_repro._store.manifest import WRONG_RESULTS, Manifest
from torch_repro._store.repro import REPORT, STANDALONE, STORAGES

_UNVERIFIED = "# This script did not show the failure when it was written, though repro.py does.\n"
_SIMPLER_BACKENDS = (switches.EAGER, switches.AUTOGRAD, switches.DECOMPOSING)


@dataclass
class Finisher:
    """`fresh` has processes that have compiled nothing. `oracle` has warm workers, for trying things out."""

    oracle: WorkerOracle
    fresh: Workers
    attempts: int

    def write(
        self, directory: Path, case: Case, expected: Failure, manifest: Callable[[Verdict, bool], Manifest]
    ) -> Verdict:
        """Writes nothing unless the verdict is `reproduced`. `manifest` learns whether the script shows it too."""
        oracle = self.oracle
        plan = replace(oracle.plan, accuracy=expected.kind in WRONG_RESULTS, compiles=False, builds=True)
        subject = Subject.of(case, oracle.blobs)
        pending = judge.submit(self.fresh, subject, replace(plan, locate=True), oracle.timeouts, alone=True)
        with ThreadPoolExecutor(1) as beside:
            # Meanwhile the script is written, from what a warm worker sees.
            ablation = beside.submit(self._backends, case, expected, plan)
            warm = judge.judge(oracle.workers, subject, expected, oracle.plan, oracle.timeouts, self.attempts)
            script, works = "", False
            if warm.value == "reproduced" and warm.failure:
                script, works = self._script(directory, case, warm.failure, manifest(warm, False))
        verdict = Verdict.of(judge.observation_of(pending.result()), expected)
        if verdict.value == "passed" and self.attempts > 1:
            verdict = judge.judge(self.fresh, subject, expected, plan, oracle.timeouts, self.attempts)
        if verdict.value == "reproduced" and verdict.failure:
            script = script or next(scripts_for(case, Trace(), verdict.failure, manifest(verdict, False)))
            written = write_repro(directory, case, manifest(verdict, works), oracle.blobs).manifest
            (directory / STANDALONE).write_text(script if works else _UNVERIFIED + script, encoding="utf-8")
            report = report_text(case, written, verdict.failure, script, ablation.result())
            (directory / REPORT).write_text(report, encoding="utf-8")
        return verdict

    def _script(self, directory: Path, case: Case, failure: Failure, manifest: Manifest) -> tuple[str, bool]:
        """The first script that fails in a fresh process and passes with compiling off, and whether one does."""
        trials = directory.with_name(f"{directory.name}.scripts")
        trials.mkdir(parents=True, exist_ok=True)
        for digest in case.blobs:
            self.oracle.blobs.copy(digest, trials / STORAGES)
        scripts = list(scripts_for(case, self.oracle.trace(case) or Trace(), failure, manifest))
        for text in scripts:
            (path := trials / STANDALONE).write_text(text, encoding="utf-8")
            on, off = _run(self.fresh, path, True), _run(self.oracle.workers, path, False)
            # Eager may be as unsteady as the compiled code.
            passing = (Exit.OK, Exit.FAILED) if failure.kind == "nondeterminism" else (Exit.OK,)
            if (off.result() in passing) & (on.result() == Exit.FAILED):
                return text, True
        return scripts[0], False

    def _backends(self, case: Case, expected: Failure, plan: Plan) -> dict[str, str]:
        oracle, backend = self.oracle, case.state.backend
        found: dict[str, str] = {}
        for name, subject in self._with_simpler_backends(case):
            found[name] = judge.judge(
                oracle.workers, subject, expected, plan, oracle.timeouts, self.attempts
            ).value
        return found | {backend["python"] if isinstance(backend, dict) else backend: "reproduced"}

    def _with_simpler_backends(self, case: Case) -> Iterator[tuple[str, Subject]]:
        for name in _SIMPLER_BACKENDS:
            simpler = replace(case, stage="dynamo").with_state(
                backend=name, backend_context=False, mode=None, options={}, aten={}
            )
            yield name, Subject.of(simpler, self.oracle.blobs)


def _run(workers: Workers, script: Path, compiling: bool) -> Pending:
    job = Job(
        "torch_repro._replay.scripts:run_script",
        (str(script), compiling),
        code=object(),
        spoiling=lambda _: True,
    )
    return workers.submit(job)
