"""A repro directory as something to replay."""

import os
from dataclasses import replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.inputs import Storage
from torch_repro._case.parser import parse_case
from torch_repro._case.serialized import SerializedCase
from torch_repro._errors import ReproError
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import KINDS
from torch_repro._failures.phases import EAGER, for_each_phase
from torch_repro._replay.options import ReplayOptions
from torch_repro._store import limits
from torch_repro._store.manifest import Manifest
from torch_repro._store.repro import SOURCE, Repro
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers
from torch_repro._workers.process import StartMethod, WarmUp


def case_of(repro: Repro) -> Case:
    """Checks the text and every blob that it names, and runs nothing."""
    path, manifest = repro.path / SOURCE, repro.manifest
    case = replace(parse_case(repro.source, path), stage=manifest.stage, state=manifest.state)
    limits.TENSOR_BYTES.check(case.tensor_bytes, path)
    for digest in case.blobs:
        repro.blobs.check(digest, manifest.blobs.get(digest))
    for name, item in case.inputs.items():
        if isinstance(item, Storage) and (found := sum(map(repro.blobs.size, item.pieces))) != item.nbytes:
            raise ReproError(f"{path} declares {name} with {item.nbytes} bytes, and its blobs have {found}.")
    return case


def serialized_case_of(repro: Repro, case: Case) -> SerializedCase:
    return replace(SerializedCase.of(case, repro.blobs), source=repro.source)


def failure_of(manifest: Manifest) -> Failure:
    return Failure(manifest.kind, manifest.signature, manifest.summary, suspects=manifest.suspects)


def replay_options_of(manifest: Manifest) -> ReplayOptions:
    """The plain path."""
    wrong_result = KINDS[manifest.kind].is_wrong_result
    return ReplayOptions(
        strict=manifest.strict_accuracy,
        locate=wrong_result,
        compiles=wrong_result,
        check_str=manifest.check_str,
        recorded=failure_of(manifest),
    )


def timeouts_of(manifest: Manifest, timeout: float | None = None) -> dict[str, float]:
    """A hang's timeout holds for its own phase alone, as the others may rightly take longer."""
    timeouts = for_each_phase(timeout or manifest.timeout)
    timed = (EAGER, manifest.signature.phase) if KINDS[manifest.kind].is_timeout else timeouts
    return {phase: seconds for phase, seconds in timeouts.items() if phase in timed}


def launch_of(repro: Repro) -> Launch:
    return Launch.importing_from([*repro.import_roots, Path.cwd()], repro.manifest.hardware.isa)


def fresh_worker(repro: Repro) -> Workers:
    """A new process. It compiles nothing first, unless a cold start could be taken for the hang."""
    return Workers(
        launch_of(repro), "persistent", 1, "built" if KINDS[repro.manifest.kind].is_timeout else "cold"
    )


def fresh_workers(repro: Repro) -> Workers:
    """Two at a time of what `fresh_worker` gives. On CPU they are forks of a process that has compiled nothing."""
    start_method: StartMethod = "fork" if repro.manifest.hardware.device == "cpu" else "persistent"
    warm_up: WarmUp = "built" if KINDS[repro.manifest.kind].is_timeout else "probed"
    return Workers(launch_of(repro), start_method, 2, warm_up)


def warm_workers(repro: Repro, count: int | None, *, build: bool = True) -> Workers:
    """By default, one for each GPU or core."""
    on_gpu = repro.manifest.hardware.device != "cpu"
    count = count or len(launch_of(repro).gpus() if on_gpu else os.sched_getaffinity(0)) or 1
    start_method: StartMethod = "persistent" if on_gpu else "fork"
    return Workers(launch_of(repro), start_method, count, "built" if build else "compiled", gpus=on_gpu)
