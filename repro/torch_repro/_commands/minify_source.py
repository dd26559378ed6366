"""Shrinks a repro of the stage `source`, and writes the result. `minify.py` does what is the same for graphs."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from torch_repro._errors import ReproError
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import EAGER, for_each_phase
from torch_repro._failures.retries import retry_after_machine_faults
from torch_repro._failures.verdict import Verdict
from torch_repro._progress import Progress
from torch_repro._reduce.source.oracle import WorkerOracle
from torch_repro._reduce.source.reduction import (
    SourceProblem,
    is_a_repro,
    reduce_source,
    source_domain,
    wherever_it_shows,
)
from torch_repro._reduce.source.scrubbing import holds_data, scrubbed
from torch_repro._replay import stored
from torch_repro._replay.filing import minified_manifest, write_repro
from torch_repro._replay.tasks import ReadToolchain
from torch_repro._report.markdown import source_report_text
from torch_repro._report.minified import UNVERIFIED, place_for_scripts
from torch_repro._report.source_script import source_scripts
from torch_repro._report.standalone import ScriptTrials
from torch_repro._search.domain import SearchStopped
from torch_repro._search.journal import JOURNAL, Journal, journal_key
from torch_repro._search.problem import require_reproduced
from torch_repro._source.case import EXPORT, SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Manifest, Minified
from torch_repro._store.repro import MINIFIED, REPORT, STANDALONE, STORAGES, Repro

# A cut can make a loop endless. This is each phase's limit, unless --timeout gives another.
_TRIAL_SECONDS, _SECONDS_PER_GIGABYTE = 30.0, 120.0


def source_timeouts(case: SourceCase, timeout: float | None) -> dict[str, float]:
    """Plain Python runs first, and so an endless loop shows there."""
    seconds = _TRIAL_SECONDS + _SECONDS_PER_GIGABYTE * case.tensor_bytes / 10**9
    return for_each_phase(timeout) or {EAGER: seconds}


@dataclass(frozen=True)
class SourceMinification:
    """One run of `minify`. The fields after `out` are those of its options."""

    repro: Repro
    case: SourceCase
    progress: Progress
    should_stop: Callable[[], bool]
    out: Path
    jobs: int | None
    max_queries: int | None
    scrub: bool
    timeout: float | None

    def run(self, work: Path, journals: list[Path], journal_file: IO[str]) -> SourceProblem:
        repro, expected = self.repro, stored.failure_of(self.repro.manifest)
        self.progress.enter("minifying", self.case.size_in_words)
        with stored.source_workers(repro, self.case, self.jobs) as workers:
            blobs = Blobs(
                (work.absolute() / "values", *(path.absolute() for path in repro.blobs.directories))
            )
            timeouts = source_timeouts(self.case, self.timeout)
            oracle = WorkerOracle(
                workers,
                blobs,
                expected,
                repro.manifest.check_str,
                timeouts,
                self.case.seeded,
                self.should_stop,
            )
            key = journal_key(repro.stable_digest, workers.call(ReadToolchain()), timeouts)
            journal = Journal(key, journal_file, terse=self.scrub)
            for path in journals:
                journal.read(path)
            domain = source_domain(oracle, writes_values=not self.scrub)
            problem = SourceProblem(domain, journal, self.max_queries, on_trial=self.progress.count_trial)
            history, complete = reduce_source(
                problem,
                self.case,
                expected,
                lambda case, how: self.progress.enter(f"minifying ({how})", case.size_in_words),
            )
            case = self._scrubbed(history[-1], problem, expected) if self.scrub else history[-1]
            oracle.should_stop = lambda: False
            self._write(work / MINIFIED, case, oracle, problem, complete)
        return problem

    def _scrubbed(self, case: SourceCase, problem: SourceProblem, expected: Failure) -> SourceCase:
        def still_fails(candidate: SourceCase) -> bool:
            return (
                is_a_repro(candidate)
                and problem.verdict(candidate, wherever_it_shows(expected)).value == "reproduced"
            )

        self.progress.enter("replacing your names, strings and numbers")
        reason = "the search was cut short. Run it again to go on"
        with contextlib.suppress(SearchStopped):
            if not holds_data(case := scrubbed(case, still_fails)):
                return case
            reason = "no synthetic values fail too, so the bug needs the data of one of your tensors"
        raise ReproError(f"{self.repro.path} cannot be scrubbed: {reason}.")

    def _write(
        self, staged: Path, case: SourceCase, oracle: WorkerOracle, problem: SourceProblem, complete: bool
    ) -> None:
        self.progress.enter("confirming the result in a fresh process")
        seen = retry_after_machine_faults(lambda _: oracle.ask(case).answer().unless_broken())
        require_reproduced(verdict := Verdict.of(seen, wherever_it_shows(oracle.expected)))
        failure = verdict.failure
        assert failure
        manifest = self._manifest(case, verdict, problem, complete)
        place = place_for_scripts(staged)
        for digest in case.blobs:
            oracle.blobs.copy(digest, place / STORAGES)
        # Nothing switches `torch.export` off.
        trials = ScriptTrials(
            place / STANDALONE, oracle.workers, oracle.workers, case.state.backend != EXPORT
        )
        script, works = trials.first_that_shows(
            failure, functools.partial(source_scripts, case, failure, manifest)
        )
        assert manifest.minified
        manifest = replace(manifest, minified=replace(manifest.minified, standalone=works))
        manifest = write_repro(staged, case, manifest, oracle.blobs).manifest
        script = script if works else UNVERIFIED + script
        (staged / STANDALONE).write_text(script, encoding="utf-8")
        report = source_report_text(case, manifest, failure, script)
        (staged / REPORT).write_text(report, encoding="utf-8", errors="backslashreplace")
        if not complete and not self.scrub:
            (staged / JOURNAL).write_text(problem.journal.text())

    def _manifest(
        self, case: SourceCase, verdict: Verdict, problem: SourceProblem, complete: bool
    ) -> Manifest:
        parent, failure, scrub = self.repro.manifest, verdict.failure, self.scrub
        assert failure
        imports = tuple(name for name in parent.imports if name in (*case.imports, *case.libraries))
        record = Minified(
            parent=self.repro.stable_digest,
            complete=complete,
            queries=problem.queries,
            ops_before=0,
            ops_after=0,
            bytes_before=self.case.tensor_bytes,
            scrubbed=scrub,
            lines_before=self.case.line_count,
            lines_after=case.line_count,
        )
        manifest = minified_manifest(self.repro, verdict, record, imports, self.out)
        return replace(manifest, suspects=() if failure.traits.is_wrong_result else failure.suspects)
