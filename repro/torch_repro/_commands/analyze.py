"""Says where a repro fails, why, and how to work around it, and writes the reports."""

import contextlib
import json
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._analyze.analysis import analysis_of
from torch_repro._analyze.background import MOST_BYTES_TO_OVERLAP, is_worth_overlapping
from torch_repro._analyze.findings import Analysis
from torch_repro._analyze.head_start import HeadStart
from torch_repro._analyze.runner import AblationRunner
from torch_repro._analyze.source import SourceAnalyzer
from torch_repro._commands import minify
from torch_repro._commands.destination import destination_for, install
from torch_repro._commands.minify_source import source_timeouts
from torch_repro._errors import CannotJudge, DoesNotFail, ReproError
from torch_repro._failures.kinds import KINDS
from torch_repro._failures.retries import retry_after_machine_faults
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._progress import Progress
from torch_repro._replay import judge, stored
from torch_repro._replay.source_tasks import ReplaySource
from torch_repro._report.analysis import summary
from torch_repro._report.analysis.page import page_text
from torch_repro._report.analysis.summary import DATA, PAGE
from torch_repro._report.markdown import with_findings
from torch_repro._source.case import SourceCase
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import scratch
from torch_repro._store.ignoring import ignore_blobs
from torch_repro._store.manifest import Manifest
from torch_repro._store.repro import ANALYSIS, MANIFEST, MINIFIED, OTHERS, REPORT, STANDALONE, STORAGES, Repro
from torch_repro._workers.pool import Workers


@dataclass(frozen=True)
class AnalyzeOptions:
    """The options of `analyze`.

    `minified` is a result of `minify` to use. `sources` are directories in which to look for the user's files.
    `head_start` has workers to use in place of new ones if they suit the repro, and what they have begun.
    """

    out: Path | None = None
    minified: Path | None = None
    jobs: int | None = None
    timeout: float | None = None
    max_workarounds: int = 3
    sources: tuple[Path, ...] = ()
    head_start: HeadStart | None = None


def analyze(repro: Repro, options: AnalyzeOptions, progress: Progress) -> tuple[Analysis, Path] | None:
    """Analyzes a repro and writes the reports. Returns the analysis and its directory, or None if the repro passes."""
    out = destination_for("analyze", repro, options.out)
    pools = options.head_start.pools_for(repro) if options.head_start else None
    if repro.manifest.stage == "source":
        return _analyze_source(repro, options, progress, out)
    case = stored.case_of(repro)
    minified = _existing_minified(repro, options.minified)
    is_large = case.tensor_bytes > MOST_BYTES_TO_OVERLAP
    with (
        scratch(out.resolve().parent) as work,
        contextlib.nullcontext(pools.warm)
        if pools
        else stored.warm_workers(repro, 1 if minified and is_large else options.jobs) as workers,
    ):

        def runner_for(target: Repro) -> AblationRunner:
            manifest = target.manifest
            return AblationRunner(
                workers,
                Blobs((work / "values", *target.blobs.directories)),
                case if target.path == repro.path else stored.case_of(target),
                stored.failure_of(manifest),
                replace(stored.replay_options_of(manifest), locate=False),
                stored.timeouts_of(manifest, options.timeout),
                manifest.attempts,
                work,
                progress,
            )

        progress.enter("replaying the repro", case.size_in_words)
        original = runner_for(repro)
        if options.head_start:
            options.head_start.hand_over(original)
        if not minified and repro.is_as_verified and is_worth_overlapping(workers, case):
            # It will almost surely fail as recorded, so minifying need not wait for the replay to show that.
            original.start()
            with contextlib.suppress(CannotJudge, DoesNotFail):
                minified = _minify_first(repro, False, options, work, workers, progress)
        verdict = judge.on_recorded_hardware(original.trial().verdict, repro.manifest.hardware)
        if verdict.value == "passed":
            return None
        repro, observed, notes = _as_it_fails_now(repro, verdict)
        if verdict.value == "different" and verdict.failure:
            original.expected, minified = verdict.failure, None
        minified = minified or _minify_first(
            repro, verdict.value == "different", options, work, workers, progress
        )
        others = map(Repro.open, sorted(minified.path.glob(f"{OTHERS}/*/{MANIFEST}")))
        minified_repros = [
            minified,
            *(other for other in others if KINDS[other.manifest.kind].is_wrong_result),
        ]
        analysis = analysis_of(
            original, list(map(runner_for, minified_repros)), observed, options.max_workarounds, notes
        )
        _write(work / ANALYSIS, analysis, minified, [*options.sources, *repro.import_roots])
        install("analyze", work / ANALYSIS, out)
    return analysis, out


def _analyze_source(
    repro: Repro, options: AnalyzeOptions, progress: Progress, out: Path
) -> tuple[Analysis, Path] | None:
    case = stored.source_case_of(repro)
    minified = _existing_minified(repro, options.minified)
    with scratch(out.resolve().parent) as work, stored.source_workers(repro, case, 1) as workers:

        def replay(variant: SourceCase, title: str) -> Observation:
            progress.enter(f"trying: {title}")
            progress.count_trial()
            task = ReplaySource(variant, repro.blobs, check_str=repro.manifest.check_str)
            timeouts = source_timeouts(case, options.timeout)
            return retry_after_machine_faults(
                lambda _: judge.observe(workers, task, timeouts).unless_broken()
            )

        verdict = Verdict.of(replay(case, "the repro as it is"), stored.failure_of(repro.manifest))
        if verdict.value == "passed":
            return None
        repro, observed, notes = _as_it_fails_now(repro, verdict)
        if not minified or verdict.value == "different":
            minified = _minify_first(repro, verdict.value == "different", options, work, None, progress)
        assert verdict.failure
        analyzer = SourceAnalyzer(case, stored.source_case_of(minified), verdict.failure, replay)
        analysis = analyzer.analysis(observed, options.max_workarounds, notes)
        _write(work / ANALYSIS, analysis, minified, [*options.sources, *repro.import_roots])
        install("analyze", work / ANALYSIS, out)
    return analysis, out


def _as_it_fails_now(repro: Repro, verdict: Verdict) -> tuple[Repro, Manifest, list[str]]:
    """Returns the repro to minify, a manifest of what its replay saw, and notes for the reader."""
    if not (failure := verdict.failure):
        raise CannotJudge(f"{repro.path}: {verdict.detail}")
    notes = list(verdict.notes)
    observed = replace(repro.manifest, summary=failure.summary)
    if repro.manifest.random_data:
        notes.append("The repro's data is random, and not the program's.")
    if verdict.value == "different":
        if repro.manifest.check_str:
            raise DoesNotFail(
                f"{repro.path} fails, but not with the text that --check-str asks for: {verdict.detail}."
            )
        notes.append(
            "The repro no longer fails as recorded. This is the analysis of the failure that it has now."
        )
        observed = replace(
            observed, kind=failure.kind, signature=failure.signature, suspects=failure.suspects
        )
        repro = replace(repro, manifest=observed)
    return repro, replace(observed, toolchain=verdict.observation.toolchain or observed.toolchain), notes


def _minify_first(
    repro: Repro,
    has_changed: bool,
    options: AnalyzeOptions,
    work: Path,
    workers: Workers | None,
    progress: Progress,
) -> Repro:
    place = None if not has_changed and _may_keep_minified(repro) else work / MINIFIED
    # The failure may have changed to a kind that the early workers do not suit, so they are asked for again.
    pools = options.head_start.pools_for(repro) if options.head_start else None
    minify_options = minify.MinifyOptions(
        place,
        options.jobs,
        timeout=options.timeout,
        workers=workers,
        fresh_workers=pools.fresh if pools else None,
    )
    return minify.minify(repro, minify_options, progress).repro


def _may_keep_minified(repro: Repro) -> bool:
    """Whether a new result of `minify` can go to its usual place, without replacing anything that is still of use."""
    # Under Bazel, the repro's directory holds links to the source tree.
    if repro.manifest.minified or (repro.path / MANIFEST).is_symlink() or not os.access(repro.path, os.W_OK):
        return False
    try:
        destination_for("minify", repro, None)
    except ReproError:
        return False
    return not repro.fresh_minified()


def _existing_minified(repro: Repro, path: Path | None) -> Repro | None:
    """Returns the result of `minify` to use, or None if a new one has to be made.

    That is the one at `path`, or else the repro's own. A scrubbed result is not used, as it has lost its source
    lines.
    """
    if not path and repro.manifest.minified:
        return repro if (repro.path / REPORT).exists() else None
    result = Repro.open(path) if path else repro.fresh_minified()
    record = result and result.manifest.minified
    if path and (not record or not repro.has_digest(record.parent)):
        raise ReproError(
            f"{path} is not a result of minify for {repro.path} as it is now: "
            "minify it again, or leave out --minified."
        )
    usable = result and record and not record.scrubbed and (result.path / REPORT).exists()
    return result if usable else None


def _write(directory: Path, analysis: Analysis, minified: Repro, roots: list[Path]) -> None:
    report = (minified.path / REPORT).read_text(encoding="utf-8")
    texts = {
        DATA: json.dumps(summary.as_data(analysis), indent=2) + "\n",
        PAGE: page_text(analysis, roots),
        REPORT: with_findings(
            report,
            analysis.culprit,
            list(map(summary.titled, analysis.workarounds)),
            is_cost=bool(analysis.measurement),
        ),
    }
    for index, workaround in enumerate(analysis.workarounds):
        if not workaround.is_edit:
            texts[summary.workaround_file(index)] = summary.workaround_text(workaround)
    directory.mkdir()
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    shutil.copyfile(minified.path / STANDALONE, directory / STANDALONE)
    if minified.manifest.blobs:
        ignore_blobs(directory)
    for digest in minified.manifest.blobs:
        minified.blobs.copy(digest, directory / STORAGES)
