"""Replays a saved call in a worker, and files a repro when it fails."""

import functools
import operator
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch_repro._capture.events import FunctionSnapshot, Snapshot
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.saved_call import SavedCall
from torch_repro._capture.summary import NonFinite, Skip, SummaryBuilder
from torch_repro._case.case import Case
from torch_repro._case.inputs import Full
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.weighted import with_weighted_outputs
from torch_repro._errors import CannotJudge, InternalError
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import for_each_phase
from torch_repro._failures.retries import REPEAT_SECONDS, RETRY_SECONDS, attempts_for, retry_flaky, sampled
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._progress import Progress
from torch_repro._replay import judge
from torch_repro._replay.custom_ops import misdeclared_operators
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import FindNonFinite, NonFiniteValue, ReadDefaultSettings, Replay
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import Origin
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

# The most replays that are spent on reproducing a failure.
_RETRIES = 8
_FIX_OPERATOR = "The compiler relies on that declaration, so correct it before you suspect torch."

# Told of each replay that looks for a wrong result, just before it starts, until there is a first repro.
OnCompare = Callable[[Case, Blobs, ReplayOptions], None]


@dataclass(frozen=True)
class PreparedCall:
    """One snapshot of a call, with the case made from it and a function that replays that case."""

    call: SavedCall
    snapshot: Snapshot
    case: Case
    replay: Callable[[ReplayOptions], Observation]


class Checker:
    """Replays saved calls and files repros. Use it from one thread only, since its workers die with that thread."""

    def __init__(
        self,
        options: CaptureOptions,
        builder: SummaryBuilder,
        progress: Progress,
        on_compare: OnCompare | None,
    ) -> None:
        self._options, self._builder, self._progress = options, builder, progress
        self._on_compare = on_compare
        self._workers: dict[tuple[object, ...], Workers] = {}
        self._default_settings: dict[Workers, dict[str, Any]] = {}
        self._filed: list[Failure] = []
        self._paths: list[tuple[Failure, Path]] = []
        self._replay_seconds = 0.0

    def close(self) -> None:
        for workers in self._workers.values():
            workers.close()

    def workers_for(self, launch: Launch, snapshot: Snapshot | FunctionSnapshot) -> Workers:
        """Returns the workers for a snapshot, starting them if needed so they warm up while the program compiles."""
        launch = replace(launch, isa=snapshot.hardware.isa)
        on_cpu = snapshot.hardware.device == "cpu"
        key: tuple[object, ...] = (launch.executable, launch.path, launch.isa, on_cpu, launch.for_timing)
        if isinstance(snapshot, FunctionSnapshot) and key not in self._workers:
            # A graph's workers would do too, but these need not wait for the C++ compiler.
            key = (*key, "traced")
        if key not in self._workers:
            self._workers[key] = Workers(
                launch,
                "fork" if on_cpu else "persistent",
                1,
                "traced" if "traced" in key else "built",
                gpus=not on_cpu,
                variables=snapshot.case.state.env,
            )
        return self._workers[key]

    def check(self, call: SavedCall) -> None:
        """Checks the results of a call that returned, and files a repro if they are wrong."""
        self._compare(call)
        if call.non_finite and not call.repros:
            self._explain_non_finite(call, call.non_finite)

    def _explain_non_finite(self, call: SavedCall, value: NonFiniteValue) -> None:
        """Says where eager gives the NaN or infinity too. If it does not, no replay so far has shown the fault."""
        prepared = self.prepare(call, snapshot := call.snapshots[0])
        serialized = SerializedCase.of(prepared.case, Blobs((call.directory,)))
        written = "an input that it writes to" if value.output is None else f"output {value.output}"
        what = f"{value.kind} in {'a gradient' if value.output_gradients else written}"
        if origin := self.workers_for(call.launch, snapshot).call(FindNonFinite(serialized, value)):
            detail = f"There is {what}. Eager does the same, so it is not the compiler's. {origin.sentence}"
            self._builder.add_non_finite(NonFinite(*call.id, snapshot.rank, origin.source, detail))
            return
        if value.output_gradients:
            case = with_weighted_outputs(snapshot.case, value.output_gradients)
            weighted, options = self.prepare(call, replace(snapshot, case=case)), self._comparing()
            if (failure := weighted.replay(options).failure) and failure.traits.can_go_unnoticed:
                self.file(weighted, failure, options, [True])
                return
        self.skip(
            call,
            f"call {call.id.call} gave {what}, and its replay gives none, compiled or in eager. "
            f"A rerun with --calls {call.id.call} saves the call before it runs, which keeps more of it",
        )

    def _comparing(self) -> ReplayOptions:
        return ReplayOptions(strict=self._options.strict_accuracy, compiles=True)

    def _compare(self, call: SavedCall) -> None:
        replay_options = self._comparing()
        wrong_in_program: tuple[PreparedCall, Failure] | None = None
        reason = ""
        for snapshot in call.snapshots:
            prepared = self.prepare(call, snapshot)
            if self._on_compare and not self._builder.summary.repros:
                self._on_compare(prepared.case, Blobs((call.directory,)), replay_options)
            seen = prepared.replay(
                replace(replay_options, program_outputs=None if wrong_in_program or reason else call.outputs)
            )
            if seen.failure and seen.failure.traits.can_go_unnoticed:
                self._builder.count_checked(call.id.call, call.coverage)
                self.file(prepared, seen.failure, replay_options, [True])
                return
            if seen.program_failure:
                wrong_in_program = (prepared, seen.program_failure)
            elif seen.outcome != "passed":
                reason = reason or (
                    f"its replay fails: {seen.failure.summary}" if seen.failure else seen.detail
                )
            elif not wrong_in_program and not (reason and call.backward):
                self._builder.count_checked(call.id.call, call.coverage)
                return
        if wrong_in_program:
            self._builder.count_checked(call.id.call, call.coverage)
            self._retry_or_keep(
                *wrong_in_program,
                replay_options,
                "the program's outputs were wrong, and the outputs of its replay are right",
            )
        else:
            self.skip(call, f"call {call.id.call} could not be checked: {reason}")

    def check_failure(
        self, call: SavedCall, failure: Failure, *, is_confirmed: Callable[[], bool] = lambda: True
    ) -> bool:
        """Replays a call that raised, crashed or hung, and returns whether it filed or reported that failure.

        If no replay shows the failure, `is_confirmed` is asked whether this call really had it.
        """
        if failure.traits.signature_tells_bugs_apart and not failure.unknown_part(self._filed):
            self._builder.count_checked(call.id.call, call.coverage)
            call.repros += self._known_repros(failure)
            return True
        replay_options = ReplayOptions(accuracy=False)
        prepared_calls, first = [], None
        for snapshot in call.snapshots:
            prepared_calls.append(self.prepare(call, snapshot))
            seen = prepared_calls[-1].replay(replay_options)
            first = first or seen
            if seen.failure and _resembles(seen.failure, failure):
                self._builder.count_checked(call.id.call, call.coverage)
                if seen.failure.differs_only_in_signal(failure):
                    self._file_with_usual_signal(prepared_calls[-1], failure, seen.failure, replay_options)
                else:
                    self.file(prepared_calls[-1], seen.failure, replay_options, [True], also=failure)
                return True
        if not first or not is_confirmed():
            return False
        if first.outcome == "invalid":
            self._builder.count_checked(call.id.call, call.coverage)
            reason = (
                f"the error in call {call.id.call} is the program's own, so there is no repro. {first.detail}"
            )
            own_error = functools.partial(self.skip, call, reason, unchecked=False)
            (call.held_reports.append if call.held_reports is not None else operator.call)(own_error)
        elif first.outcome == "broken":
            self.skip(call, f"call {call.id.call} could not be checked. {first.detail}")
        else:
            difference = first.failure.summary if first.failure else first.detail or "it passes"
            self._builder.count_checked(call.id.call, call.coverage)
            self._retry_or_keep(
                prepared_calls[0],
                failure,
                replay_options,
                f"in its replay, {difference}",
                retry=first.outcome == "passed",
            )
        return True

    def check_tracing_error(self, call: SavedCall, reason: str, rank: int | None) -> None:
        """Reports a tracing error, after running the one operation that the tracer failed on in eager.

        `call` holds that operation, if it is known. If eager fails too, the error is the user's.
        """
        if not call.snapshots:
            self._builder.skip(Skip(reason, None, rank, unchecked=False))
            return
        (snapshot,) = call.snapshots
        case = snapshot.case
        # The input values are made up, so an error counts only if different values give it too.
        ones = {name: replace(tensor, data=Full(1)) for name, tensor in case.tensors.items()}
        prepared_calls = [
            self.prepare(call, replace(snapshot, case=item)) for item in (case, case.with_inputs(ones))
        ]
        errors_only = ReplayOptions(accuracy=False)
        first = prepared_calls[0].replay(errors_only)
        if first.outcome == "invalid" and prepared_calls[1].replay(errors_only).outcome == "invalid":
            operands = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in case.tensors.values())
            reason = f"the error is the program's own, as eager raises it too, so there is no repro. {first.detail}"
            reason += f" (its tensors are {operands})" if operands else ""
        elif sentences := self._misdeclared(prepared_calls[0]):
            reason = " ".join(["the error comes from a custom operator, so there is no repro.", *sentences])
        self._builder.skip(Skip(reason.rstrip("."), None, snapshot.rank, unchecked=False))

    def _misdeclared(self, prepared: PreparedCall) -> tuple[str, ...]:
        workers = self.workers_for(prepared.call.launch, prepared.snapshot)
        try:
            found = misdeclared_operators(workers, prepared.case, Blobs((prepared.call.directory,)))
        except (CannotJudge, InternalError) as error:
            self._builder.say(f"The graph's custom operators could not be checked. {error}")
            return ()
        return tuple(item.problem for item in found)

    def _file_with_usual_signal(
        self, prepared: PreparedCall, in_program: Failure, replayed: Failure, replay_options: ReplayOptions
    ) -> None:
        """Files a crash whose replay had another signal than the program. A second replay breaks the tie."""
        second = prepared.replay(replay_options)
        if second.failure and in_program.recurs_in(second.failure):
            usual, outcomes = second.failure, [False, True]
        elif second.outcome == "broken":
            usual, outcomes = replayed, [True]
        else:
            usual, outcomes = replayed, [True, Verdict.of(second, replayed).is_conclusive()]
        self.file(prepared, usual, replay_options, outcomes)

    def _retry_or_keep(
        self,
        prepared: PreparedCall,
        failure: Failure,
        replay_options: ReplayOptions,
        note: str,
        *,
        retry: bool = True,
    ) -> None:
        def shows_it(seen: Observation) -> bool:
            return seen.failure is not None and _resembles(seen.failure, failure)

        if retry:
            replays = retry_flaky(
                lambda _: prepared.replay(replay_options), _RETRIES, shows_it, RETRY_SECONDS
            )
            if replays[-1].failure and shows_it(replays[-1]):
                outcomes = [False, *map(shows_it, replays)]
                self.file(prepared, replays[-1].failure, replay_options, outcomes, also=failure)
                return
        self.file(prepared, failure, replay_options, [], notes=(f"Not reproduced: {note.rstrip('.')}.",))

    def file(
        self,
        prepared: PreparedCall,
        failure: Failure,
        replay_options: ReplayOptions,
        outcomes: list[bool],
        *,
        also: Failure | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        new = failure.unknown_part(self._filed)
        forms = [failure, also] if also and also.traits.signature_tells_bugs_apart else [failure]
        self._filed += forms
        snapshot, call = prepared.snapshot, prepared.call
        if not new:
            call.repros += self._known_repros(failure)
            return
        notes += tuple(f"{sentence} {_FIX_OPERATOR}" for sentence in self._misdeclared(prepared))
        manifest = replace(
            manifest_for(prepared.case, new, replay_options, snapshot.toolchain, self._options.timeout),
            verified=bool(outcomes),
            notes=(*snapshot.notes, *notes),
            origin=Origin(call.id.graph, call.id.call, snapshot.rank),
            attempts=attempts_for(self._sample(prepared, new, replay_options, outcomes)),
            hardware=snapshot.hardware,
            imports=tuple(snapshot.modules),
        )
        path = file_repro(
            self._options.out,
            prepared.case,
            manifest,
            Blobs((call.directory,)),
            import_roots=filter(None, snapshot.modules.values()),
            build_system=self._options.build_system,
        )
        call.repros.append(path)
        self._paths += [(form, path) for form in forms]
        if path not in self._builder.summary.repros:
            self._builder.summary.repros.append(path)
        rank = f"rank {snapshot.rank}, " if snapshot.rank is not None else ""
        where = f"{rank}graph {call.id.graph}, call {call.id.call}"
        self._builder.say(f"{new.traits.title} in {where}: {new.summary}\n  saved as {os.path.relpath(path)}")
        for note in manifest.notes:
            self._builder.say(note)

    def _known_repros(self, failure: Failure) -> list[Path]:
        """Returns the repros that were filed for this failure, or for a part of it."""
        return [path for filed, path in self._paths if failure.unknown_part([filed]) != failure]

    def _sample(
        self, prepared: PreparedCall, failure: Failure, replay_options: ReplayOptions, outcomes: list[bool]
    ) -> list[bool]:
        if not outcomes or failure.traits.is_measured:
            return outcomes
        if self._options.is_replayed_next and all(outcomes) and self._replay_seconds > REPEAT_SECONDS:
            return outcomes
        again = replace(replay_options, locate=False, compiles=True, recorded=failure)
        return sampled(failure, outcomes, lambda: prepared.replay(again))

    def skip(self, call: SavedCall, reason: str, *, unchecked: bool = True) -> None:
        rank = call.snapshots[0].rank if call.snapshots else None
        self._builder.skip(Skip(reason.rstrip("."), call.id.graph, rank, unchecked))

    def prepare(self, call: SavedCall, snapshot: Snapshot) -> PreparedCall:
        what = f"graph {call.id.graph}, call {call.id.call}" if call.id.graph else "an error from tracing"
        self._progress.trials = 0
        self._progress.enter(f"checking {what}", snapshot.case.size_in_words)
        workers = self.workers_for(call.launch, snapshot)
        if workers not in self._default_settings:
            self._default_settings[workers] = workers.call(ReadDefaultSettings())
        defaults, case = self._default_settings[workers], snapshot.case
        # The program's environment variables may have changed torch's defaults.
        changed_defaults = {
            name: value for name, value in snapshot.settings.items() if defaults.get(name, value) != value
        }
        case = case.with_state(settings=changed_defaults | case.state.settings, autotuned=call.autotuned)
        if case.stage == "dynamo":
            case = case.with_state(backward=call.backward, compiled_autograd=call.compiled_autograd)
        serialized = SerializedCase.of(case, Blobs((call.directory,)))
        timeouts = for_each_phase(self._options.timeout)

        def replay(replay_options: ReplayOptions) -> Observation:
            self._progress.count_trial()
            start = time.monotonic()
            seen = judge.observe(workers, Replay(serialized, replay_options), timeouts)
            self._replay_seconds = time.monotonic() - start
            return seen

        return PreparedCall(call, snapshot, case, replay)


def _resembles(replayed: Failure, seen: Failure) -> bool:
    """Whether a replay's failure matches the one that was seen in the program.

    A replay has other names and outer frames than the program, so less must agree than between two replays.
    """
    if seen.traits.is_wrong_result:
        return replayed.traits.is_wrong_result
    return (replayed.kind, replayed.signature.type) == (seen.kind, seen.signature.type)
