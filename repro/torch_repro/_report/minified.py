"""Confirms a reduced case in a fresh process, and writes it with its script and report."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.trace import Trace
from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import deciding_verdict, retry_after_machine_faults
from torch_repro._failures.verdict import Verdict
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._replay import judge
from torch_repro._replay.custom_ops import misdeclared_operators
from torch_repro._replay.filing import write_repro
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import Replay
from torch_repro._report.kernel import kernel_script, may_come_from_triton
from torch_repro._report.markdown import report_text
from torch_repro._report.standalone import ScriptTrials, scripts_for
from torch_repro._report.tasks import FindFailingKernel
from torch_repro._store.manifest import Manifest
from torch_repro._store.repro import KERNEL, REPORT, STANDALONE, STORAGES
from torch_repro._torch.compat import switches
from torch_repro._workers.pool import Workers
from torch_repro._workers.task import WorkerExit

UNVERIFIED = "# This script did not show the failure when it was written, though repro.py does.\n"
_SIMPLER_BACKENDS = (switches.EAGER, switches.AUTOGRAD, switches.DECOMPOSING)


@dataclass
class MinifiedWriter:
    """Writes a minified repro's directory.

    `fresh` has processes that have compiled nothing, to confirm the failure. `oracle` has warm workers for the rest.
    """

    oracle: WorkerOracle
    fresh: Workers
    attempts: int

    def write(
        self, directory: Path, case: Case, expected: Failure, manifest: Callable[[Verdict, bool], Manifest]
    ) -> Verdict:
        """Replays `case` in a fresh process, and writes it to `directory` only if the verdict is `reproduced`.

        `manifest` builds the manifest from the verdict, and from whether standalone.py shows the failure too.
        """
        # A killed worker says nothing about the case, so it must not make a larger one the result.
        return retry_after_machine_faults(lambda _: self._write(directory, case, expected, manifest))

    def _write(
        self, directory: Path, case: Case, expected: Failure, manifest: Callable[[Verdict, bool], Manifest]
    ) -> Verdict:
        oracle = self.oracle
        replay_options = replace(
            oracle.replay_options, accuracy=expected.traits.is_wrong_result, compiles=False, last_step="run"
        )
        if not expected.traits.is_wrong_result:
            # An error that the search has met already does not call the toolchain into doubt.
            replay_options = replace(replay_options, recorded=expected)
        serialized = SerializedCase.of(case, oracle.blobs)
        confirming = replace(replay_options, locate=True)
        pending = self.fresh.submit(Replay(serialized, confirming, alone=True), oracle.timeouts)
        with ThreadPoolExecutor(1) as background:
            # Meanwhile the script is written, from what a warm worker sees.
            ablation = background.submit(self._backends, case, expected, replay_options)
            warm = self._judge(serialized, expected, oracle.replay_options)
            tried = None
            if warm.value == "reproduced" and warm.failure:
                tried = self._script(directory, case, warm.failure, manifest(warm, False))

        def confirm(attempt: int) -> Verdict:
            replay = (
                self.fresh.submit(Replay(serialized, confirming), oracle.timeouts) if attempt else pending
            )
            return Verdict.of(judge.observation_of(replay.result()), expected)

        verdict = deciding_verdict(confirm, self.attempts)
        verdict.observation.unless_broken()
        if verdict.value == "reproduced" and verdict.failure:
            # A failure that only a fresh process has still gets its script tried.
            script, works = tried or self._script(directory, case, verdict.failure, manifest(verdict, False))
            script = script if works else UNVERIFIED + script
            backends = ablation.result()
            written = manifest(verdict, works)
            kernel = self._kernel(directory, case, verdict.failure, written)
            if kernel and written.minified:
                written = replace(written, minified=replace(written.minified, kernel=True))
            written = write_repro(directory, case, written, oracle.blobs).manifest
            if kernel:
                (directory / KERNEL).write_text(kernel, encoding="utf-8")
            (directory / STANDALONE).write_text(script, encoding="utf-8")
            misdeclared = misdeclared_operators(oracle.workers, case, oracle.blobs)
            report = report_text(case, written, verdict.failure, script, backends, misdeclared, kernel)
            (directory / REPORT).write_text(report, encoding="utf-8", errors="backslashreplace")
        return verdict

    def _script(self, directory: Path, case: Case, failure: Failure, manifest: Manifest) -> tuple[str, bool]:
        """Gives the simplest script that shows the failure and True, or else the simplest of all and False."""
        place = place_for_scripts(directory)
        for digest in case.blobs:
            self.oracle.blobs.copy(digest, place / STORAGES)
        scripts = functools.partial(scripts_for, case, self.oracle.trace(case) or Trace(), failure, manifest)
        trials = ScriptTrials(place / STANDALONE, self.fresh, self.oracle.workers)
        return trials.first_that_shows(failure, scripts)

    def _kernel(self, directory: Path, case: Case, failure: Failure, manifest: Manifest) -> str:
        """Gives the text of kernel.py, if Triton's compiler has the failure on one kernel alone, or else nothing."""
        if not may_come_from_triton(case, failure):
            return ""
        oracle = self.oracle
        found = oracle.workers.submit(
            FindFailingKernel(SerializedCase.of(case, oracle.blobs)), oracle.timeouts
        ).result()
        if isinstance(found, WorkerExit):
            judge.explain_exit(found).unless_broken()
            found = found.provisional
        if not found:
            return ""
        script = kernel_script(found, failure, manifest)
        trials = ScriptTrials(place_for_scripts(directory) / KERNEL, self.fresh, oracle.workers)
        return script if trials.fails(script) else ""

    def _judge(self, serialized: SerializedCase, expected: Failure, replay_options: ReplayOptions) -> Verdict:
        """Gets a warm worker's verdict. A run that the machine spoiled is repeated, so that the report is stable."""
        oracle = self.oracle

        def replay(attempt: int) -> Verdict:
            verdict = judge.judge(
                oracle.workers, serialized, expected, replay_options, oracle.timeouts, self.attempts
            )
            verdict.observation.unless_broken()
            return verdict

        return retry_after_machine_faults(replay)

    def _backends(self, case: Case, expected: Failure, replay_options: ReplayOptions) -> dict[str, str]:
        backend = case.state.backend
        found: dict[str, str] = {}
        for name in _SIMPLER_BACKENDS:
            simpler = replace(case, stage="dynamo").with_state(
                backend=name, backend_context=False, mode=None, options={}, aten={}
            )
            verdict = self._judge(SerializedCase.of(simpler, self.oracle.blobs), expected, replay_options)
            # These replays do not locate a wrong result, so they cannot tell that it is another one.
            is_wrong = (
                expected.traits.is_wrong_result and verdict.failure and verdict.failure.kind == expected.kind
            )
            found[name] = "reproduced" if is_wrong else verdict.value
        return found | {backend["python"] if isinstance(backend, dict) else backend: "reproduced"}


def place_for_scripts(directory: Path) -> Path:
    place = directory.with_name(f"{directory.name}.scripts")
    place.mkdir(parents=True, exist_ok=True)
    return place
