"""Turns what torch's own tools wrote into verified repros."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.inputs import Constant
from torch_repro._case.serialized import SerializedCase
from torch_repro._commands.variant import Changes, with_compile_changes
from torch_repro._errors import CannotJudge, DoesNotFail, ReproError
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import RUN, for_each_phase
from torch_repro._failures.verdict import Observation
from torch_repro._importing.sources import Script, checked, find_scripts, find_sources
from torch_repro._importing.tasks import ImportedCase, ReadOptions, ReadScript
from torch_repro._replay import judge
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.indices import find_index_values, possible_indices
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import ReadHardware, ReadToolchain, Replay
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import scratch
from torch_repro._torch.compat.spelling import INDUCTOR_RANDOM
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers

_SUPPLY_DATA = "name its saved storages with --save-dir, or use `torch-repro capture` on the program"


@dataclass(frozen=True)
class ImportOptions:
    out: Path = Path("repros")
    device: str | None = None
    accuracy: bool = True
    timeout: float | None = None
    build_system: str | None = None
    changes: Changes = field(default_factory=Changes)


@dataclass
class Imported:
    """The outcome of an import. When there were several scripts, `skipped` has the error of each that gave no repro."""

    repros: list[Path] = field(default_factory=list)
    skipped: dict[str, ReproError] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    random_data: bool = False


def import_(source: Path, options: ImportOptions, say: Callable[[str], None]) -> Imported:
    paths = find_sources(source)
    if (save_dir := options.changes.save_dir) and not save_dir.is_dir():
        raise ReproError(f"--save-dir names {save_dir}, which is not a directory.")
    with contextlib.ExitStack() as stack:
        importer = _Importer(options, paths, stack, say)

        @contextlib.contextmanager
        def skipping(name: str, *, several: bool) -> Iterator[None]:
            try:
                yield
            except ReproError as error:
                if not several:
                    raise
                say(str(error))
                importer.imported.skipped[name] = error

        for path in paths:
            with skipping(str(path), several=len(paths) > 1):
                scripts = find_scripts(path)
                if len(scripts) > 1:
                    say(f"{path} holds {len(scripts)} scripts, and each is imported.")
                for script in scripts:
                    with skipping(script.name, several=len(paths) > 1 or len(scripts) > 1):
                        importer.import_script(checked(script))
    return importer.imported


class _Importer:
    def __init__(
        self,
        options: ImportOptions,
        paths: list[Path],
        stack: contextlib.ExitStack,
        say: Callable[[str], None],
    ) -> None:
        self.imported = Imported()
        self._options, self._stack, self._say = options, stack, say
        changes = options.changes
        self._request = ReadOptions(options.device, changes.backend, changes.save_dir, changes.no_save_dir)
        # Blobs may be large, and the temporary directory may be in RAM.
        self._blobs = Blobs((stack.enter_context(scratch(options.out)),))
        self._launch = Launch.importing_from(
            dict.fromkeys([Path.cwd(), *(path.parent.absolute() for path in paths)]), isa=""
        )
        self._timeouts = for_each_phase(options.timeout)
        self._workers: dict[bool, Workers] = {}
        self._seen_cases: list[tuple[Case, str, str]] = []
        self._failures: list[Failure] = []

    def import_script(self, script: Script) -> None:
        reading = self._pool(self._request.needs_gpu(script)).call(
            ReadScript(script, self._request, self._blobs)
        )
        if (key := (reading.case, reading.tracing_mode, reading.check_str)) in self._seen_cases:
            return
        self._seen_cases.append(key)
        reading, unsatisfied = self._with_valid_indices(reading)
        count = reading.case.op_count
        self._say(
            f"{script.name}: {count:,} operation{'' if count == 1 else 's'} of the {reading.case.stage} stage"
        )
        for note in reading.notes:
            self._say(f"warning: {note}")
        changes = self._options.changes
        comparable = not any(node.op in INDUCTOR_RANDOM for node in reading.case.graph.nodes)
        if self._options.accuracy and not comparable:
            self._say(
                "warning: The graph uses Inductor's own random numbers, which eager cannot reproduce, "
                "so only errors are looked for."
            )
        replay_options = ReplayOptions(
            accuracy=self._options.accuracy and comparable,
            strict=changes.strict_accuracy or reading.strict_accuracy,
            check_str=reading.check_str if changes.check_str is None else changes.check_str,
        )
        first_observation = None
        for case in self._size_variants(reading, script.path):
            observation = self._replay(case, replay_options)
            if observation.failure and unsatisfied and observation.failure.signature.phase == RUN:
                raise CannotJudge(
                    f"{script.name} cannot be judged, as no valid random indices were found for `{unsatisfied}`: "
                    f"{_SUPPLY_DATA}."
                )
            if observation.failure and not observation.failure.lacks_check_str:
                self._save_repro(reading, case, replay_options, observation.failure)
                return
            first_observation = first_observation or observation
        assert first_observation
        raise _no_failure_error(script.name, first_observation, reading, self._options)

    def _with_valid_indices(self, reading: ImportedCase) -> tuple[ImportedCase, str]:
        """Puts random tensors that are used as indices in range.

        Also returns the name of an operator for which no valid indices were found, or an empty string.
        """
        case = reading.case
        if not reading.random_data or not (names := possible_indices(case, case.tensors)):
            return reading, ""
        found = find_index_values(self._pool(case.device != "cpu"), case, self._blobs, names, self._timeouts)
        return replace(reading, case=found.applied_to(case)), found.unsatisfied

    def _size_variants(self, reading: ImportedCase, path: Path) -> Iterator[Case]:
        """Yields the case with each choice of dynamic sizes that the script may stand for, the likeliest first."""
        # At the dynamo stage, --backend was already applied when the script was read.
        changes = replace(
            self._options.changes, backend=None if reading.case.stage == "dynamo" else self._request.backend
        )
        case = with_compile_changes(reading.case, changes, path)
        if changes.tracing_mode or case.stage == "aoti":
            yield case
            return
        mode = reading.tracing_mode
        # Sizes that the script writes as symbols are those that were dynamic in the program.
        if case.symbols or not mode:
            yield case
        if mode or _takes_a_size(case):
            traced = with_compile_changes(case, Changes(tracing_mode=mode or "symbolic"), path)
            if traced != case or (mode and not case.symbols):
                yield traced

    def _pool(self, on_gpu: bool) -> Workers:
        if on_gpu not in self._workers:
            # A cold start must not be taken for a hang.
            workers = Workers(
                self._launch,
                "persistent" if on_gpu else "fork",
                1,
                "built" if self._options.timeout else "compiled",
                gpus=on_gpu,
            )
            self._workers[on_gpu] = self._stack.enter_context(workers)
        return self._workers[on_gpu]

    def _replay(self, case: Case, replay_options: ReplayOptions) -> Observation:
        workers = self._pool(case.device != "cpu")
        return judge.observe(
            workers, Replay(SerializedCase.of(case, self._blobs), replay_options), self._timeouts
        )

    def _save_repro(
        self, reading: ImportedCase, case: Case, replay_options: ReplayOptions, failure: Failure
    ) -> None:
        if any(failure.is_same(saved) for saved in self._failures):
            return
        self._failures.append(failure)
        workers = self._pool(case.device != "cpu")
        manifest = replace(
            manifest_for(case, failure, replay_options, workers.call(ReadToolchain()), self._options.timeout),
            notes=reading.notes,
            random_data=reading.random_data,
            hardware=workers.call(ReadHardware(case.device)),
            imports=tuple(reading.modules),
        )
        path = file_repro(
            self._options.out.absolute(),
            case,
            manifest,
            self._blobs,
            import_roots=filter(None, reading.modules.values()),
            build_system=self._options.build_system,
        )
        self._say(f"{failure.traits.title}: {failure.summary}\n  saved as {os.path.relpath(path)}")
        self.imported.repros.append(path)
        self.imported.notes += reading.notes
        self.imported.random_data |= reading.random_data


def _takes_a_size(case: Case) -> bool:
    """Says whether an input is an int, which suggests a dynamic graph even though the script has no symbols."""
    given = [case.inputs[name] for name in case.graph.params]
    return any(isinstance(item, Constant) and type(item.value) is int for item in given)


def _no_failure_error(
    name: str, observation: Observation, reading: ImportedCase, options: ImportOptions
) -> ReproError:
    data_note = ", with random data instead of the program's" if reading.random_data else ""
    if observation.failure:
        return DoesNotFail(
            f"{name} fails without the text of its check_str ({observation.failure.summary}): "
            "pass an empty --check-str= to import that failure."
        )
    if observation.outcome == "passed":
        static = reading.tracing_mode in ("real", "fake") and not options.changes.tracing_mode
        advice = "try --tracing-mode symbolic, or " if static and _takes_a_size(reading.case) else ""
        advice += _SUPPLY_DATA if reading.random_data else "try the torch version and device that wrote it"
        return DoesNotFail(f"{name} does not fail here{data_note}, so no repro was written: {advice}.")
    if observation.outcome != "invalid":
        return CannotJudge(f"{name} cannot be judged. {observation.detail}")
    # This is what torch's dispatcher says when an operator has no kernel for a device.
    if options.device and "Could not run" in observation.detail:
        advice = "import it without --device, on a machine with the device that this operator is for"
    else:
        advice = _SUPPLY_DATA if reading.random_data else "use `torch-repro capture` on the program"
    detail = observation.detail[:1].lower() + observation.detail[1:].rstrip(".")
    return CannotJudge(f"{name} cannot be judged{data_note}, as {detail}; {advice}.")
