"""Runs a whole analysis of a failing repro, given its minified forms."""

import itertools
from collections.abc import Sequence

from torch_repro._analyze import kernels
from torch_repro._analyze.background import in_background, is_worth_overlapping
from torch_repro._analyze.costs import cost_analysis
from torch_repro._analyze.culprit import culprit_in_inductor, culprit_outside_inductor
from torch_repro._analyze.findings import Analysis, Culprit, Workaround
from torch_repro._analyze.runner import AblationRunner
from torch_repro._analyze.where import locate, locate_custom_operators
from torch_repro._analyze.workarounds import start_first_candidate, workarounds_for
from torch_repro._errors import CannotJudge
from torch_repro._failures.kinds import KINDS
from torch_repro._replay.custom_ops import misdeclared_operators
from torch_repro._store.manifest import Manifest


def analysis_of(
    original: AblationRunner,
    minified_cases: Sequence[AblationRunner],
    manifest: Manifest,
    most_workarounds: int,
    notes: Sequence[str],
) -> Analysis:
    minified = minified_cases[0]
    notes = list(notes)
    if (verdict := minified.trial().verdict).value != "reproduced" or not verdict.failure:
        raise CannotJudge(
            f"The minified form does not show its failure on this machine (verdict: {verdict.value}). "
            "Minify the repro again here, and then analyze it."
        )
    if KINDS[manifest.kind].is_cost:
        return cost_analysis(original, minified, manifest, most_workarounds, notes)
    misdeclared = misdeclared_operators(minified.workers, minified.case, minified.blobs)
    workarounds: tuple[Workaround, ...] = ()
    if misdeclared:
        comparison = locate_custom_operators(original, minified.case, misdeclared)
        problems = " ".join(operator.problem for operator in misdeclared)
        evidence = f"{problems} The compiler relies on what an operator declares, so correct that first."
        culprit = Culprit("custom_op", "your custom operator, which fails torch.library.opcheck", evidence)
    else:
        locating = in_background(lambda: locate(original, minified_cases, notes))
        overlaps = is_worth_overlapping(original.workers, original.case)
        if not overlaps:
            locating.result()
        nondeterministic = (
            locating.result().nondeterministic if KINDS[manifest.kind].may_show_in_eager else ()
        )
        if in_eager := [item for item in nondeterministic if "eager" in item.runs]:
            evidence = (
                "It gives two results for the same operands in eager too, so the compiler is not at fault."
            )
            culprit = Culprit("operation", f"the nondeterministic operation {in_eager[0].place.op}", evidence)
        else:
            original.progress.enter(
                "looking for the part of the compiler at fault", minified.case.size_in_words
            )
            outside = culprit_outside_inductor(minified)
            if not outside and overlaps and most_workarounds:
                start_first_candidate(original, minified)
            culprit = outside or culprit_in_inductor(minified)
            original.progress.enter("looking for workarounds")
            found = workarounds_for(original, minified, culprit)
            workarounds = tuple(itertools.islice(found, most_workarounds))
        comparison = locating.result()
    trials = (
        *minified.tried.items(),
        *((f"{title}, on the original", value) for title, value in original.tried.items()),
    )
    return Analysis(
        manifest,
        original.case.op_count,
        minified.case,
        verdict.failure.detail or verdict.failure.summary,
        comparison,
        culprit,
        workarounds,
        trials,
        kernels.generated_code(minified.trial()),
        tuple(notes),
    )
