"""Shrinks a repro to a few operations."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from torch_repro._case.case import Case
from torch_repro._commands.destination import destination_for, files_of, install, is_complete_result
from torch_repro._commands.minify_confirmation import Confirmation
from torch_repro._commands.minify_source import SourceMinification
from torch_repro._errors import CannotJudge, DoesNotFail, ReproError
from torch_repro._failures.failure import Failure
from torch_repro._progress import Progress
from torch_repro._reduce.graph.cost_reduction import reduce_cost
from torch_repro._reduce.graph.domain import GraphProblem, graph_domain
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._reduce.graph.reduction import Reduction, reduce
from torch_repro._reduce.graph.scrubbing import NumberHidingOracle, private_parts, with_synthetic_values
from torch_repro._reduce.graph.trials import trial_options, trial_timeout
from torch_repro._replay import stored
from torch_repro._replay.tasks import ReadToolchain
from torch_repro._report.disclosure import disclosure
from torch_repro._report.minified import MinifiedWriter
from torch_repro._search.journal import JOURNAL, Journal, journal_key
from torch_repro._source.case import SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import scratch
from torch_repro._store.manifest import Minified
from torch_repro._store.repro import MANIFEST, MINIFIED, OTHERS, Repro
from torch_repro._workers.launch import installed_torch
from torch_repro._workers.pool import Workers


@dataclass(frozen=True)
class MinifyOptions:
    """The options of `minify`.

    `budget` is in seconds. `max_queries` limits the number of trials. `resume` is an earlier result to continue from,
    such as that of the previous round in a build. `workers` and `fresh_workers` are the caller's, to use instead
    of new ones.
    """

    out: Path | None = None
    jobs: int | None = None
    budget: float | None = None
    max_queries: int | None = None
    resume: Path | None = None
    scrub: bool = False
    timeout: float | None = None
    workers: Workers | None = None
    fresh_workers: Workers | None = None
    interrupted: Callable[[], bool] = field(default=lambda: False, compare=False)


@dataclass(frozen=True)
class Result:
    """A minified repro, and the number of trials that it took.

    `queries` leaves out the trials of an earlier run, unless this one continued from it with `resume`.
    """

    repro: Repro
    queries: int

    @property
    def record(self) -> Minified:
        assert self.repro.manifest.minified
        return self.repro.manifest.minified

    @property
    def case(self) -> Case | SourceCase:
        return stored.unchecked_case_of(self.repro)

    @property
    def kept(self) -> dict[str, list[str]]:
        """Lists what a scrubbed result, with the repros of its other failures, still reveals of the user's program."""
        kept: dict[str, list[str]] = {}
        for repro in (self.repro, *map(Repro.open, self.others)):
            for key, items in disclosure(Result(repro, 0).case, repro.manifest).items():
                kept[key] = list(dict.fromkeys([*kept.get(key, []), *items]))
        return kept

    @property
    def others(self) -> list[Path]:
        return sorted(path.parent for path in self.repro.path.glob(f"{OTHERS}/*/{MANIFEST}"))


def may_await_minifying(path: Path) -> bool:
    """Whether a batch should include this repro. One that cannot be read is included, so that its error is shown."""
    try:
        return Repro.open(path).awaits_minifying()
    except (ReproError, OSError):
        return True


def minify(repro: Repro, options: MinifyOptions, progress: Progress) -> Result:
    started = time.monotonic()
    out = destination_for("minify", repro, options.out)
    case = stored.source_case_of(repro) if repro.manifest.stage == "source" else stored.case_of(repro)
    resumed = options.resume and _result_of(repro, options.resume, options)
    with scratch(out.resolve().parent) as work, _live_journal(out) as journal_file:
        staged = work / MINIFIED
        if resumed and _is_final(resumed):
            _copy_result(resumed.path, staged)
            queries = Result(resumed, 0).record.queries
        else:
            # Each journal records which search it belongs to, so offering an unrelated one does no harm.
            places = [out, *([options.resume] if options.resume else [])]
            journals = [path for place in places for path in (_live_journal_path(place), place / JOURNAL)]
            try:
                problem = _minification(repro, case, options, out, progress, started).run(
                    work, journals, journal_file
                )
            except (CannotJudge, DoesNotFail) as error:
                if isinstance(error, DoesNotFail):
                    journal_file.truncate(0)
                raise type(error)(f"{repro.path}: {error}") from None
            queries = problem.queries if options.resume else problem.new_queries
        complete = Result(Repro.open(staged), 0).record.complete
        if complete or not is_complete_result(out, repro):
            install("minify", staged, out)
        elif _result_of(repro, out, options):
            progress.say("The search was cut short, so the earlier, complete result is kept.")
        else:
            raise ReproError(
                f"The search was cut short, so the complete result in {out} stays, although it was made with "
                "other flags: run this again to go on, or choose another --out."
            )
        # A scrubbed result holds no journal, so an incomplete one goes on from the file beside it.
        if complete or not options.scrub:
            journal_file.truncate(0)
    return Result(Repro.open(out), queries)


def _minification(
    repro: Repro,
    case: Case | SourceCase,
    options: MinifyOptions,
    out: Path,
    progress: Progress,
    started: float,
) -> "_Minification | SourceMinification":
    def should_stop() -> bool:
        budget = options.budget
        return options.interrupted() or (budget is not None and time.monotonic() - started > budget)

    if isinstance(case, Case):
        return _Minification(repro, case, options, out, progress, should_stop)
    limits = (options.jobs, options.max_queries, options.scrub, options.timeout)
    return SourceMinification(repro, case, progress, should_stop, out, *limits)


def _result_of(repro: Repro, path: Path, options: MinifyOptions) -> Repro | None:
    result = Repro.open(path)
    record = result.manifest.minified
    if not record or not repro.has_digest(record.parent) or record.scrubbed != options.scrub:
        return None
    # Format 1 called a result scrubbed that still held values.
    return None if record.scrubbed and result.manifest.format == 1 else result


def _is_final(result: Repro) -> bool:
    return Result(result, 0).record.complete and result.manifest.toolchain.torch == installed_torch()


def _copy_result(result: Path, staged: Path) -> None:
    """Copies a result file by file and without permissions, as Bazel's outputs are read-only."""
    for name in files_of("minify", result):
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(result / name, staged / name)


def _live_journal_path(out: Path) -> Path:
    out = Path(os.path.abspath(out))
    return out.with_name(f".{out.name}.{JOURNAL}")


@contextlib.contextmanager
def _live_journal(out: Path) -> Iterator[IO[str]]:
    """Opens the journal that the search appends to, which survives `kill -9`. Its lock keeps a second run out."""
    path = _live_journal_path(out)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ReproError(f"Another minify is writing {out}.") from None
        try:
            yield file
        finally:
            if not os.fstat(file.fileno()).st_size:
                path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Minification:
    repro: Repro
    case: Case
    options: MinifyOptions
    out: Path
    progress: Progress
    should_stop: Callable[[], bool]

    def run(self, work: Path, journals: list[Path], journal_file: IO[str]) -> GraphProblem:
        repro, manifest, options = self.repro, self.repro.manifest, self.options
        expected = stored.failure_of(manifest)
        replay_options = trial_options(manifest)
        build = replay_options.last_step != "codegen"
        blobs = Blobs((work / "values", *repro.blobs.directories))
        self.progress.enter("minifying", self.case.size_in_words)
        with contextlib.ExitStack() as stack:
            workers = options.workers or stack.enter_context(
                stored.warm_workers(repro, options.jobs, build=build)
            )
            # These start while the first worker warms up, and are ready when the search ends.
            # A timing uses the one worker for that too, so that nothing runs beside it.
            fresh = options.fresh_workers or (
                workers
                if expected.traits.is_timed
                else stack.enter_context(stored.fresh_workers(repro, build=build))
            )
            timeouts = stored.timeouts_of(manifest, options.timeout or trial_timeout(manifest))
            oracle = WorkerOracle(workers, blobs, replay_options, timeouts, self.should_stop)
            toolchain = workers.call(ReadToolchain())
            trusted = repro.is_as_verified and toolchain.torch == manifest.toolchain.torch
            journal = Journal(
                journal_key(repro.stable_digest, toolchain, timeouts), journal_file, terse=options.scrub
            )
            for path in journals:
                journal.read(path)
            problem = GraphProblem(
                graph_domain(
                    NumberHidingOracle(oracle) if options.scrub else oracle, for_cost=expected.traits.is_cost
                ),
                journal,
                options.max_queries,
                manifest.attempts,
                on_trial=self.progress.count_trial,
            )
            try:
                reduction = self._reduce(problem, oracle, expected, trusted)
            except DoesNotFail:
                if replay_options.last_step == "run":
                    raise
                # These trials stopped before the C++ build, and the error may come later.
                oracle.replay_options = replace(replay_options, last_step="run")
                problem.start_again("built.", manifest.attempts)
                reduction = self._reduce(problem, oracle, expected, trusted)
            except CannotJudge:
                # If no trial failed, the journal describes this environment and not the repro.
                if not any(answer.failure for answer in journal.answers.values()):
                    journal_file.truncate(0)
                raise
            if options.scrub:
                reduction = self._scrubbed(reduction, problem, expected, journal_file)
            oracle.should_stop = lambda: False
            self.progress.enter("confirming the result in a fresh process")
            writer = MinifiedWriter(oracle, fresh, problem.attempts)
            confirmation = Confirmation(repro, self.case, problem, writer, options.scrub, self.out)
            confirmation.write(work / MINIFIED, reduction, expected)
        return problem

    def _reduce(
        self, problem: GraphProblem, oracle: WorkerOracle, expected: Failure, trusted: bool
    ) -> Reduction:
        def report(case: Case, how: str) -> None:
            self.progress.enter(f"minifying ({how})", case.size_in_words)

        if expected.traits.is_cost:
            return reduce_cost(problem, oracle, self.case, expected, report)
        return reduce(problem, self.case, expected, trusted=trusted, report=report)

    def _scrubbed(
        self, reduction: Reduction, problem: GraphProblem, expected: Failure, journal_file: IO[str]
    ) -> Reduction:
        """Replaces the user's values with synthetic ones, and keeps only the cases that then hold none of theirs."""
        self.progress.enter("looking for synthetic values that fail too")
        case = with_synthetic_values(problem, reduction.history[-1], expected)
        if private := private_parts(case):
            # The journal names source lines, so it is kept only if a later run could continue the search.
            if not self._was_cut_short(problem):
                journal_file.truncate(0)
            raise ReproError(
                f"{self.repro.path} cannot be scrubbed: {self._why_not_scrubbed(problem)} {', '.join(private)}."
            )
        tried = [
            (failure, with_synthetic_values(problem, other, failure)) for failure, other in reduction.others
        ]
        others = [(failure, other) for failure, other in tried if not private_parts(other)]
        complete = reduction.complete and (len(others) == len(tried) or not self._was_cut_short(problem))
        return replace(reduction, history=[case], others=others, complete=complete)

    def _was_cut_short(self, problem: GraphProblem) -> bool:
        return self.should_stop() or problem.new_queries == problem.max_queries

    def _why_not_scrubbed(self, problem: GraphProblem) -> str:
        if self._was_cut_short(problem):
            return "the search ended before it replaced the saved data of"
        return "no synthetic values fail too, so the bug needs the saved data of"
