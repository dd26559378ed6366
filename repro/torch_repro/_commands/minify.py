"""Shrinks a repro to a few operations."""

import contextlib
import fcntl
import functools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from torch_repro._case.case import Case
from torch_repro._case.inputs import Stored
from torch_repro._case.parser import parse_case
from torch_repro._commands.destination import destination_for
from torch_repro._errors import CannotJudge, DoesNotFail, ReproError
from torch_repro._reduce.journal import JOURNAL, Journal, subject_for
from torch_repro._reduce.names import with_short_names, without_sources
from torch_repro._reduce.oracle import TRIES_WHEN_BROKEN, WorkerOracle
from torch_repro._reduce.problem import Problem
from torch_repro._reduce.reduction import Reduction, reduce, require_reproduced
from torch_repro._reduce.result import Finisher
from torch_repro._replay import stored
from torch_repro._replay.filing import name_for, relative_roots
from torch_repro._replay.verdict import Failure, Verdict
from torch_repro._replay.workers import Job, Workers
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import publish_over, scratch
from torch_repro._store.manifest import WRONG_RESULTS, Manifest, Minified, Origin
from torch_repro._store.repro import MANIFEST, MINIFIED, OTHERS, Repro

# How many of the last accepted cases are tried in a fresh process, before the original.
_MOST_CONFIRMATIONS = 3


@dataclass(frozen=True)
class Options:
    """`budget` is in seconds. `resume` is an earlier result to go on from, as the round before in a build.

    `workers` are the caller's warm ones, to use in place of new ones.
    """

    out: Path | None = None
    jobs: int | None = None
    budget: float | None = None
    max_queries: int | None = None
    resume: Path | None = None
    scrub: bool = False
    timeout: float | None = None
    workers: Workers | None = None
    interrupted: Callable[[], bool] = field(default=bool, compare=False)


@dataclass(frozen=True)
class Result:
    """`queries` leaves out the verdicts that an earlier run had made, unless the two are rounds of one chain."""

    repro: Repro
    queries: int

    @property
    def record(self) -> Minified:
        assert self.repro.manifest.minified
        return self.repro.manifest.minified

    @property
    def case(self) -> Case:
        return replace(parse_case(self.repro.source), state=self.repro.manifest.state)

    @property
    def others(self) -> list[Path]:
        return sorted(path.parent for path in self.repro.path.glob(f"{OTHERS}/*/{MANIFEST}"))


def minify(repro: Repro, options: Options, say: Callable[[str], None]) -> Result:
    started = time.monotonic()
    out = destination_for("minify", repro, options.out)
    case = stored.case_of(repro)
    earlier = _result_of(repro, out, options) if (out / MANIFEST).exists() else None
    resumed = options.resume and _result_of(repro, options.resume, options)
    with scratch(out.parent) as work, _progress_file(out) as progress:
        if resumed and Result(resumed, 0).record.complete:
            shutil.copytree(resumed.path, work / MINIFIED, copy_function=shutil.copyfile)
            for directory, _, _ in os.walk(work / MINIFIED):
                os.chmod(directory, 0o755)
            queries = Result(resumed, 0).record.queries
        else:
            journals = [Path(progress.name), *(r.path / JOURNAL for r in (earlier, resumed) if r)]
            try:
                problem = _Minification(repro, case, options, out, say, started).run(work, journals, progress)
            except (CannotJudge, DoesNotFail) as error:
                progress.truncate(0) if isinstance(error, DoesNotFail) else None
                raise type(error)(f"{repro.path}: {error}") from None
            queries = problem.queries if options.resume else problem.new_queries
        if earlier and Result(earlier, 0).record.complete and (work / MINIFIED / JOURNAL).exists():
            say("The earlier result is complete, so it stays.")
        else:
            publish_over(work / MINIFIED, out)
        progress.truncate(0)
    return Result(Repro.open(out), queries)


def _result_of(repro: Repro, path: Path, options: Options) -> Repro | None:
    result = Repro.open(path)
    record = result.manifest.minified
    return result if record and (record.parent, record.scrubbed) == (repro.digest, options.scrub) else None


@contextlib.contextmanager
def _progress_file(out: Path) -> Iterator[IO[str]]:
    """The journal while it grows, which is what survives `kill -9`. Its lock keeps a second run out."""
    path = out.with_name(f".{out.name}.{JOURNAL}")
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
    options: Options
    out: Path
    say: Callable[[str], None]
    started: float

    def run(self, work: Path, journals: list[Path], progress: IO[str]) -> Problem:
        repro, manifest, options = self.repro, self.repro.manifest, self.options
        expected = stored.failure_of(manifest)
        wrong_result = manifest.kind in WRONG_RESULTS
        plan = replace(
            stored.plan_of(manifest), accuracy=wrong_result, locate=False, builds=_needs_building(manifest)
        )
        blobs = Blobs((work / "values", *repro.blobs.directories))
        with contextlib.ExitStack() as stack:
            workers = options.workers or stack.enter_context(
                stored.warm_workers(repro, options.jobs, build=plan.builds)
            )
            # These start while the first worker warms up, and are ready when the search ends.
            fresh = stack.enter_context(stored.fresh_workers(repro))
            timeouts = stored.timeouts_of(manifest, options.timeout)
            oracle = WorkerOracle(workers, blobs, plan, timeouts, self._is_over)
            toolchain = workers.call(Job("torch_repro._compat.process:toolchain"))
            trusted = manifest.verified_digest == repro.digest and toolchain.torch == manifest.toolchain.torch
            journal = Journal(subject_for(repro.digest, toolchain, timeouts), progress)
            for path in journals:
                journal.read(path)
            problem = Problem(oracle, journal, options.max_queries, manifest.attempts)
            self.say(f"operations: {self.case.op_count:,}, bytes: {self.case.tensor_bytes:,}")
            try:
                reduction = self._reduce(problem, expected, trusted)
            except DoesNotFail:
                if plan.builds:
                    raise
                # The error comes after the point where the shortcut stops.
                oracle.plan = replace(plan, builds=True)
                problem.start_again("built.", manifest.attempts)
                reduction = self._reduce(problem, expected, trusted)
            oracle.should_stop = bool
            self._write(
                work / MINIFIED, reduction, expected, problem, Finisher(oracle, fresh, problem.attempts)
            )
        return problem

    def _is_over(self) -> bool:
        budget = self.options.budget
        return self.options.interrupted() or (budget is not None and time.monotonic() - self.started > budget)

    def _reduce(self, problem: Problem, expected: Failure, trusted: bool) -> Reduction:
        def report(case: Case, how: str) -> None:
            sizes = f"operations: {case.op_count:,}, bytes: {case.tensor_bytes:,}"
            self.say(f"{sizes}, verdicts: {problem.queries} ({how})")

        return reduce(problem, self.case, expected, trusted=trusted, report=report)

    def _write(
        self, staged: Path, reduction: Reduction, expected: Failure, problem: Problem, finisher: Finisher
    ) -> None:
        self.say("confirming the result in a fresh process")
        tidy = self._presentable(reduction.history[-1])
        fallbacks = [*reduction.history[: -_MOST_CONFIRMATIONS - 1 : -1], reduction.history[0]]
        for case in [tidy, *([] if self.options.scrub else fallbacks)]:
            complete = reduction.complete and case.op_count == tidy.op_count
            manifest = functools.partial(self._manifest, case, problem, complete, self.out)
            if (verdict := _confirm(finisher, staged, case, expected, manifest)).value == "reproduced":
                break
        require_reproduced(verdict)
        if not complete:
            (staged / JOURNAL).write_text(problem.journal.text())
        for failure, other in reduction.others if complete else ():
            try:
                other, place = self._presentable(other), staged.with_name("other")
            except ReproError:
                continue
            manifest = functools.partial(self._manifest, other, problem, False, self.out / OTHERS / "name")
            if _confirm(finisher, place, other, failure, manifest).value == "reproduced":
                (staged / OTHERS).mkdir(exist_ok=True)
                publish_over(place, staged / OTHERS / name_for(other, Repro.open(place).manifest))

    def _presentable(self, case: Case) -> Case:
        if not self.options.scrub:
            return with_short_names(case)
        if saved := [name for name, tensor in case.tensors.items() if isinstance(tensor.data, Stored)]:
            need = "the bug needs" if not self._is_over() else "the search ended before it replaced"
            raise ReproError(
                f"{self.repro.path} cannot be scrubbed: {need} the saved data of {', '.join(saved)}."
            )
        return without_sources(with_short_names(case))

    def _manifest(
        self, case: Case, problem: Problem, complete: bool, place: Path, verdict: Verdict, standalone: bool
    ) -> Manifest:
        parent, failure, scrub = self.repro.manifest, verdict.failure, self.options.scrub
        assert failure
        sizes = (self.case.op_count, case.op_count, self.case.tensor_bytes)
        code = "\n".join([*case.imports, *case.prelude])
        imports = tuple(name for name in parent.imports if name in code)
        return replace(
            parent,
            kind=failure.kind,
            summary=failure.summary,
            signature=failure.signature,
            verified=True,
            expect="fail",
            owner="" if scrub else parent.owner,
            workaround="" if scrub else parent.workaround,
            notes=(),
            origin=Origin(),
            attempts=problem.attempts,
            suspects=(),
            toolchain=verdict.observation.toolchain or parent.toolchain,
            imports=imports,
            import_roots=relative_roots(self.repro.import_roots, place) if imports and not scrub else (),
            minified=Minified(self.repro.digest, complete, problem.queries, *sizes, scrub, standalone),
        )


def _confirm(
    finisher: Finisher,
    place: Path,
    case: Case,
    expected: Failure,
    manifest: Callable[[Verdict, bool], Manifest],
) -> Verdict:
    """A killed worker says nothing of the case, so it must not make a larger one the result."""
    for _ in range(TRIES_WHEN_BROKEN):
        verdict = finisher.write(place, case, expected, manifest)
        if verdict.observation.outcome != "broken":
            return verdict
    raise CannotJudge(verdict.detail)


def _needs_building(manifest: Manifest) -> bool:
    """An error in a pass, a lowering or a code generator is met before the C++ compiler is called."""
    in_building = any(
        part in frame for frame in manifest.signature.frames for part in ("codecache", "cpp_builder")
    )
    early = manifest.kind == "compile_error" and manifest.stage != "aoti" and not manifest.state.backward
    return in_building or not early
