"""Replays the saved calls of a compiled function as a whole, and files a repro if Dynamo gets them wrong."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torch_repro._capture.events import CheckFunction, FunctionSnapshot
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.saved_call import SavedCall
from torch_repro._capture.summary import FunctionCoverage, Skip, SummaryBuilder
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import for_each_phase
from torch_repro._progress import Progress
from torch_repro._replay import judge
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.source_tasks import ReplaySource
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Origin
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

# A replay may wait for ever, as on a queue that the program's other threads fill. It gets this many seconds, or this
# many times as long as the program's calls took.
_LEAST_SECONDS, _SLOWDOWN = 60.0, 20


class FunctionChecker:
    """The replay uses Dynamo's `eager` backend. So a fault of a graph does not show here, and is filed once."""

    def __init__(
        self,
        options: CaptureOptions,
        builder: SummaryBuilder,
        progress: Progress,
        workers_for: Callable[[Launch, FunctionSnapshot], Workers],
    ) -> None:
        self._options, self._builder, self._progress, self._workers_for = (
            options,
            builder,
            progress,
            workers_for,
        )
        self._filed: list[tuple[Failure, Path]] = []
        self._checked: dict[FunctionCoverage, set[int]] = {}

    def check(self, call: SavedCall, function: FunctionCoverage, event: CheckFunction) -> None:
        if not isinstance(snapshot := event.snapshot, FunctionSnapshot):
            self._unchecked(function, snapshot, quietly=bool(event.error) or function.rank is not None)
            return
        self._progress.enter(f"comparing {function.name} with plain Python", snapshot.case.size_in_words)
        task = ReplaySource(snapshot.case, Blobs(snapshot.directories), self._options.accuracy)
        timeouts = for_each_phase(max(_LEAST_SECONDS, _SLOWDOWN * snapshot.seconds))
        seen = judge.observe(self._workers_for(call.launch, snapshot), task, timeouts)
        failure = seen.failure
        # An error that the program did not have may come from state that was not saved.
        if failure and (failure.traits.is_wrong_result or failure.signature.type == event.error != ""):
            self._count(function, snapshot)
            call.repros.append(self._file(failure, function, snapshot))
        elif seen.outcome == "passed":
            self._count(function, snapshot)
        else:
            reason = f"only its replay fails, with {failure.summary}" if failure else seen.detail
            # The program's error is reported anyway, by the check of its graph or of its tracing.
            self._unchecked(function, reason[0].lower() + reason[1:].rstrip("."), quietly=bool(event.error))

    def _count(self, function: FunctionCoverage, snapshot: FunctionSnapshot) -> None:
        self._checked.setdefault(function, set()).update(snapshot.calls)
        function.checked = len(self._checked[function])

    def _unchecked(self, function: FunctionCoverage, reason: str, *, quietly: bool) -> None:
        function.unchecked = reason
        if not quietly:
            where = f" at {function.source}" if function.source else ""
            sentence = f"{function.name}{where} was not compared with plain Python, only its graphs: {reason}"
            self._builder.skip(Skip(sentence, None, function.rank, unchecked=False))

    def _file(self, failure: Failure, function: FunctionCoverage, snapshot: FunctionSnapshot) -> Path:
        if known := [path for filed, path in self._filed if filed.is_same(failure)]:
            return known[0]
        manifest = replace(
            manifest_for(snapshot.case, failure, ReplayOptions(), snapshot.toolchain, None),
            notes=snapshot.notes,
            origin=Origin(call=snapshot.calls[-1], rank=snapshot.rank),
            suspects=() if failure.traits.is_wrong_result else failure.suspects,
            hardware=snapshot.hardware,
            imports=tuple(snapshot.modules),
        )
        path = file_repro(
            self._options.out,
            snapshot.case,
            manifest,
            Blobs(snapshot.directories),
            import_roots=filter(None, snapshot.modules.values()),
            build_system=self._options.build_system,
        )
        self._filed.append((failure, path))
        if path not in self._builder.summary.repros:
            self._builder.summary.repros.append(path)
        rank = f"rank {snapshot.rank}, " if snapshot.rank is not None else ""
        self._builder.say(
            f"{failure.traits.title} in {rank}Dynamo's tracing of {function.name}: {failure.summary}\n"
            f"  saved as {os.path.relpath(path)}"
        )
        for note in manifest.notes:
            self._builder.say(note)
        return path
