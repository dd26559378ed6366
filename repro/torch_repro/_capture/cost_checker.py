"""Measures a saved call for `--performance`, and files a repro for each cost that is too high."""

from collections.abc import Hashable
from dataclasses import replace

from torch_repro._capture.checker import Checker, PreparedCall
from torch_repro._capture.costly_parts import costly_nodes, lines_with
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.saved_call import SavedCall
from torch_repro._capture.summary import GraphCost, SummaryBuilder
from torch_repro._case.printer import print_function
from torch_repro._case.regions import Inlined
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.costs import Limit, Measurement
from torch_repro._failures.kinds import COST_KINDS
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import RecordValues
from torch_repro._store.blobs import Blobs


class CostChecker:
    """One process measures all costs of a call. Another then has to see each that is too high, before it is filed."""

    def __init__(self, options: CaptureOptions, builder: SummaryBuilder, checker: Checker) -> None:
        self._options, self._builder, self._checker = options, builder, checker
        self._measured: set[Hashable] = set()

    def check(self, call: SavedCall) -> None:
        # The copy shares the call's list of repros.
        call = replace(call, launch=replace(call.launch, for_timing=True))
        prepared = self._checker.prepare(call, call.snapshots[0])
        case = prepared.case
        # Other values and other parameters seldom change a cost, and other sizes do.
        key = (print_function(case.graph), case.state.backward, *map(case.shape_of, case.given.values()))
        if key in self._measured:
            return
        self._measured.add(key)
        seen = prepared.replay(ReplayOptions(limits=self._options.limits))
        if not seen.measurements:
            reason = f"its replay fails: {seen.failure.summary}" if seen.failure else seen.detail
            self._checker.skip(call, f"the costs of call {call.id.call} could not be measured: {reason}")
            return
        for limit, measured in zip(self._options.limits, seen.measurements, strict=True):
            self._builder.summary.costs.append(
                GraphCost(*call.id, prepared.snapshot.rank, limit.kind, measured.compiled, measured.baseline)
            )
            self._file(prepared, measured, limit)

    def _file(self, prepared: PreparedCall, measured: Measurement, limit: Limit) -> None:
        parts_first = COST_KINDS[limit.kind].prefers_parts
        if parts_first and self._confirm_parts(prepared, measured, limit):
            return
        if not (measured.finding != "within" and self._confirm(prepared, limit)) and not parts_first:
            self._confirm_parts(prepared, measured, limit)

    def _confirm_parts(self, prepared: PreparedCall, measured: Measurement, limit: Limit) -> bool:
        if not (groups := costly_nodes(measured, limit)):
            return False
        call, inlined = prepared.call, Inlined.of(prepared.case)
        workers = self._checker.workers_for(call.launch, prepared.snapshot)
        trace = workers.call(RecordValues(SerializedCase.of(inlined.case, Blobs((call.directory,)))))
        whole = COST_KINDS[limit.kind].summary(measured.compiled, measured.baseline)
        note = f"This repro is a part of its graph. In the whole graph: {whole}."
        found = False
        for names in groups:
            part = inlined.restored(lines_with(inlined.case, trace, names))
            if part.graph.nodes and part.op_count < prepared.case.op_count:
                alone = self._checker.prepare(call, replace(prepared.snapshot, case=part))
                found |= self._confirm(alone, limit, note)
        return found

    def _confirm(self, prepared: PreparedCall, limit: Limit, *notes: str) -> bool:
        options = ReplayOptions(limits=(limit,))
        seen = prepared.replay(options)
        if seen.failure and seen.failure.kind == limit.kind:
            self._checker.file(prepared, seen.failure, options, [True], notes=notes)
            return True
        if seen.outcome != "passed":
            what = f"{'a part of ' * bool(notes)}call {prepared.call.id.call}"
            reason = seen.failure.summary if seen.failure else seen.detail
            self._checker.skip(prepared.call, f"{what} could not be judged. {reason}")
        return False
