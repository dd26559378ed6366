"""Confirms what the search of a graph found, and writes it as a result."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Verdict
from torch_repro._reduce.graph.domain import GraphProblem
from torch_repro._reduce.graph.names import with_short_names, without_sources
from torch_repro._reduce.graph.reduction import Reduction
from torch_repro._replay.filing import minified_manifest, name_for
from torch_repro._report.minified import MinifiedWriter
from torch_repro._search.journal import JOURNAL
from torch_repro._search.problem import require_reproduced
from torch_repro._store.files import publish_over
from torch_repro._store.manifest import Cause, Manifest, Minified
from torch_repro._store.repro import OTHERS, Repro

# How many of the last accepted cases are tried in a fresh process, before falling back to the original.
_MAX_CONFIRMATIONS = 3


@dataclass(frozen=True)
class Confirmation:
    """`original` is the case of `repro`, and `out` is where the result will be installed."""

    repro: Repro
    original: Case
    problem: GraphProblem
    writer: MinifiedWriter
    scrub: bool
    out: Path

    def write(self, staged: Path, reduction: Reduction, expected: Failure) -> None:
        """Writes the smallest case that fails in a fresh process, with the other failures that the search met."""
        met = reduction.others if reduction.complete else []
        others = {staged.with_name(f"other-{index}"): other for index, other in enumerate(met)}
        background = ThreadPoolExecutor(1)
        try:
            names = {place: background.submit(self._write_other, place, *others[place]) for place in others}
            complete = self._write_smallest(staged, reduction, expected)
            confirmed = {place: name for place in names if complete and (name := names[place].result())}
        finally:
            background.shutdown(cancel_futures=True)
        if not complete and not self.scrub:
            (staged / JOURNAL).write_text(self.problem.journal.text())
        for place, name in confirmed.items():
            (staged / OTHERS).mkdir(exist_ok=True)
            publish_over(place, staged / OTHERS / name)

    def _write_smallest(self, staged: Path, reduction: Reduction, expected: Failure) -> bool:
        """Returns whether the result is complete, which it is not if a larger case had to stand in."""
        smallest = self._presentable(reduction.history[-1])
        fallbacks = [*reduction.history[: -_MAX_CONFIRMATIONS - 1 : -1], reduction.history[0]]
        for case in [smallest, *([] if self.scrub else fallbacks)]:
            complete = reduction.complete and case.op_count == smallest.op_count
            manifest = functools.partial(self._manifest, case, complete, self.out)
            if (verdict := self.writer.write(staged, case, expected, manifest)).value == "reproduced":
                break
        require_reproduced(verdict)
        return complete

    def _write_other(self, place: Path, failure: Failure, case: Case) -> str | None:
        """Returns the name for this failure's repro, or None if a fresh process does not show it."""
        case = self._presentable(case)
        manifest = functools.partial(self._manifest, case, False, self.out / OTHERS / "name")
        if self.writer.write(place, case, failure, manifest).value != "reproduced":
            return None
        return name_for(case, Repro.open(place).manifest)

    def _presentable(self, case: Case) -> Case:
        return without_sources(with_short_names(case)) if self.scrub else with_short_names(case)

    def _manifest(
        self, case: Case, complete: bool, place: Path, verdict: Verdict, standalone: bool
    ) -> Manifest:
        parent, failure, scrub = self.repro.manifest, verdict.failure, self.scrub
        assert failure
        # A backend or a pass is imported by the name that the state gives it, even once its import line is gone.
        code = "\n".join([*case.imports, *case.prelude, repr(case.state)])
        imports = tuple(name for name in parent.imports if name in code)
        causes = failure.signature.causes
        if scrub:
            causes = tuple(dict.fromkeys(Cause(cause.ops, around=cause.around) for cause in causes))
        record = Minified(
            parent=self.repro.stable_digest,
            complete=complete,
            queries=self.problem.queries,
            ops_before=self.original.op_count,
            ops_after=case.op_count,
            bytes_before=self.original.tensor_bytes,
            scrubbed=scrub,
            standalone=standalone,
        )
        manifest = minified_manifest(self.repro, verdict, record, imports, place)
        return replace(
            manifest, signature=replace(failure.signature, causes=causes), attempts=self.problem.attempts
        )
