"""Turns what torch's own tools wrote into verified repros."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.inputs import Constant
from torch_repro._commands.variant import Changes, compiled_otherwise
from torch_repro._errors import CannotJudge, DoesNotFail, ReproError
from torch_repro._importing.request import Reading, Request
from torch_repro._importing.sources import Script, find_sources, read_script
from torch_repro._replay import judge
from torch_repro._replay.filing import TITLES, file_repro, manifest_for
from torch_repro._replay.launch import Launch
from torch_repro._replay.progress import for_each_phase
from torch_repro._replay.subject import Plan, Subject
from torch_repro._replay.verdict import Failure, Observation
from torch_repro._replay.workers import Job, Workers
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import scratch
from torch_repro._store.manifest import UNWANTED, Hardware, Toolchain


@dataclass(frozen=True)
class Options:
    out: Path = Path("repros")
    device: str | None = None
    accuracy: bool = True
    timeout: float | None = None
    build_system: str | None = None
    changes: Changes = field(default_factory=Changes)


@dataclass
class Imported:
    """`skipped` has the scripts of a directory that gave no repro."""

    repros: list[Path] = field(default_factory=list)
    skipped: dict[Path, ReproError] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    random_data: bool = False


def import_(source: Path, options: Options, say: Callable[[str], None]) -> Imported:
    paths, changes = find_sources(source), options.changes
    if changes.save_dir and not changes.save_dir.is_dir():
        raise ReproError(f"--save-dir names {changes.save_dir}, which is not a directory.")
    with contextlib.ExitStack() as stack:
        importer = _Importer(options, paths, stack, say)
        for path in paths:
            try:
                importer.take(read_script(path))
            except ReproError as error:
                if len(paths) == 1:
                    raise
                say(str(error))
                importer.imported.skipped[path] = error
    return importer.imported


class _Importer:
    def __init__(
        self, options: Options, paths: list[Path], stack: contextlib.ExitStack, say: Callable[[str], None]
    ) -> None:
        self.imported = Imported()
        self._options, self._stack, self._say = options, stack, say
        changes = options.changes
        self._request = Request(options.device, changes.backend, changes.save_dir, changes.no_save_dir)
        # Blobs may be large, and the temporary directory may be memory.
        self._blobs = Blobs((stack.enter_context(scratch(options.out)),))
        self._launch = Launch.importing_from(
            {Path.cwd(): 0} | {path.parent.absolute(): 0 for path in paths}, ""
        )
        self._workers: dict[bool, Workers] = {}
        self._cases: list[Case] = []
        self._failures: list[Failure] = []

    def take(self, script: Script) -> None:
        arguments = (script, self._request, self._blobs)
        reading: Reading = self._pool(self._request.needs_gpu(script)).call(
            # A script changes its process, so no other job shares that.
            Job("torch_repro._importing.reading:read", arguments, code=object())
        )
        if reading.case in self._cases:
            return
        self._cases.append(reading.case)
        self._say(f"{script.path}: {reading.case.op_count:,} operations of the {reading.case.stage} stage")
        for note in reading.notes:
            self._say(f"warning: {note}")
        changes = self._options.changes
        plan = Plan(
            accuracy=self._options.accuracy,
            strict=changes.strict_accuracy or reading.strict_accuracy,
            check_str=reading.check_str if changes.check_str is None else changes.check_str,
        )
        first = None
        for case in self._forms(reading.case, script.path):
            seen = self._replay(case, plan)
            if seen.failure and not seen.failure.signature.message.startswith(UNWANTED):
                self._file(reading, case, plan, seen.failure)
                return
            first = first or seen
        assert first
        raise _no_failure(script.path, first, reading)

    def _forms(self, case: Case, path: Path) -> Iterator[Case]:
        changes = replace(
            self._options.changes, backend=None if case.stage == "dynamo" else self._request.backend
        )
        yield (case := compiled_otherwise(case, changes, path))
        # A size among the arguments shows that the graph was dynamic, though the script has only numbers.
        given = [case.inputs[name] for name in case.graph.params]
        sized = any(isinstance(item, Constant) and type(item.value) is int for item in given)
        if sized and not changes.tracing_mode and case.stage != "aoti":
            yield compiled_otherwise(case, Changes(tracing_mode="symbolic"), path)

    def _pool(self, on_gpu: bool) -> Workers:
        if on_gpu not in self._workers:
            # A cold start must not be taken for a hang.
            workers = Workers(
                self._launch,
                "persistent" if on_gpu else "fork",
                1,
                "built" if self._options.timeout else "compiled",
            )
            self._workers[on_gpu] = self._stack.enter_context(workers)
        return self._workers[on_gpu]

    def _replay(self, case: Case, plan: Plan) -> Observation:
        timeouts = for_each_phase(self._options.timeout)
        workers = self._pool(case.device != "cpu")
        return judge.observation_of(
            judge.submit(workers, Subject.of(case, self._blobs), plan, timeouts).result()
        )

    def _file(self, reading: Reading, case: Case, plan: Plan, failure: Failure) -> None:
        if any(failure.is_same(filed) for filed in self._failures):
            return
        self._failures.append(failure)
        workers, device = self._pool(case.device != "cpu"), case.device
        toolchain: Toolchain = workers.call(Job("torch_repro._compat.process:toolchain"))
        hardware: Hardware = workers.call(Job("torch_repro._compat.process:hardware", (device,)))
        manifest = replace(
            manifest_for(case, failure, plan, toolchain, self._options.timeout),
            notes=reading.notes,
            random_data=reading.random_data,
            hardware=hardware,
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
        self._say(f"{TITLES[failure.kind]}: {failure.summary}\n  saved as {os.path.relpath(path)}")
        self.imported.repros.append(path)
        self.imported.notes += reading.notes
        self.imported.random_data |= reading.random_data


def _no_failure(path: Path, seen: Observation, reading: Reading) -> ReproError:
    data = ", with random data in the place of the program's" * reading.random_data
    if seen.failure:
        return DoesNotFail(f"{path} fails without the text of its check_str: {seen.failure.summary}")
    if seen.outcome == "passed":
        return DoesNotFail(f"{path} does not fail here{data}, so no repro was written.")
    return CannotJudge(f"{path} cannot be judged{data}. {seen.detail}")
