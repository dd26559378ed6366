"""Reads from a repro directory what a replay needs: its case, its options and its workers."""

import os
from dataclasses import replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.inputs import Storage
from torch_repro._case.parser import parse_case
from torch_repro._case.serialized import SerializedCase
from torch_repro._errors import ReproError
from torch_repro._failures.costs import DEFAULT_MAX_RATIO, Limit
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import COST_KINDS, KINDS
from torch_repro._failures.phases import EAGER, for_each_phase
from torch_repro._replay.options import ReplayOptions
from torch_repro._source import syntax
from torch_repro._source.case import SourceCase, parse_source_case
from torch_repro._store import limits
from torch_repro._store.manifest import Cost, Manifest
from torch_repro._store.repro import SOURCE, Repro
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers


def case_of(repro: Repro) -> Case:
    """Parses a repro's case, and checks every blob that it names. None of the repro's code runs."""
    path, manifest = repro.path / SOURCE, repro.manifest
    if not isinstance(case := unchecked_case_of(repro), Case):
        raise ReproError(f"{repro.path} has no graph: its stage is `source`, so it holds Python code.")
    limits.TENSOR_BYTES.check(case.tensor_bytes, path)
    for digest in case.blobs:
        repro.blobs.check(digest, manifest.blobs.get(digest))
    for name, item in case.inputs.items():
        if isinstance(item, Storage) and (found := sum(map(repro.blobs.size, item.pieces))) != item.nbytes:
            raise ReproError(
                f"{path} declares {name} with {item.nbytes} bytes, but its blobs have {found}. "
                "Correct its nbytes, or capture the repro again."
            )
    return case


def source_case_of(repro: Repro) -> SourceCase:
    """Does the same for a repro of the stage `source`."""
    case = unchecked_case_of(repro)
    assert isinstance(case, SourceCase)
    limits.TENSOR_BYTES.check(case.tensor_bytes, repro.path / SOURCE)
    for digest in case.blobs:
        repro.blobs.check(digest, repro.manifest.blobs.get(digest))
    return case


def unchecked_case_of(repro: Repro) -> Case | SourceCase:
    """Parses the case of a repro of any stage, without looking at its blobs."""
    path, manifest = repro.path / SOURCE, repro.manifest
    if manifest.stage != "source":
        return replace(parse_case(repro.source, path), stage=manifest.stage, state=manifest.state)
    limits.check_source(repro.source, path)
    return parse_source_case(repro.source, manifest.state, path)


def source_line_of(repro: Repro) -> str:
    """Returns the user's line of a repro of the stage `source`: the one that raised, or a minified form's last."""
    manifest = repro.manifest
    if manifest.suspects and not KINDS[manifest.kind].is_wrong_result:
        return manifest.suspects[0][0]
    statements = syntax.statements_in(parse_source_case(repro.source, manifest.state).tree)
    origins = [origin for statement in statements for origin in syntax.origins_of(statement)]
    return origins[-1] if origins and manifest.minified else ""


def serialized_case_of(repro: Repro, case: Case) -> SerializedCase:
    return replace(SerializedCase.of(case, repro.blobs), source=repro.source)


def failure_of(manifest: Manifest) -> Failure:
    return Failure(manifest.kind, manifest.signature, manifest.summary, suspects=manifest.suspects)


def replay_options_of(manifest: Manifest) -> ReplayOptions:
    """Gives the options for a full replay that looks for the manifest's failure."""
    wrong_result = KINDS[manifest.kind].is_wrong_result
    return ReplayOptions(
        strict=manifest.strict_accuracy,
        locate=wrong_result,
        compiles=wrong_result,
        check_str=manifest.check_str,
        recorded=failure_of(manifest),
        limits=tuple(filter(None, [limit_of(manifest)])),
    )


def limit_of(manifest: Manifest) -> Limit | None:
    """Gives the limit above which a replay shows the manifest's failure again, if that is a cost."""
    if not (kind := COST_KINDS.get(manifest.kind)):
        return None
    return Limit.to_see_again(kind.name, manifest.cost or Cost(0, 0, DEFAULT_MAX_RATIO, kind.default_floor))


def timeouts_of(manifest: Manifest, timeout: float | None = None) -> dict[str, float]:
    """Gives the time limit of each phase.

    A hang's limit holds only for eager and for the phase that hung, as the others may rightly take longer.
    """
    timeouts = for_each_phase(timeout or manifest.timeout)
    timed = (EAGER, manifest.signature.phase) if KINDS[manifest.kind].is_timeout else timeouts
    return {phase: seconds for phase, seconds in timeouts.items() if phase in timed}


def launch_of(repro: Repro) -> Launch:
    launch = Launch.importing_from([*repro.import_roots, Path.cwd()], repro.manifest.hardware.isa)
    return replace(launch, for_timing=KINDS[repro.manifest.kind].is_timed)


def fresh_worker(repro: Repro, device: str) -> Workers:
    """Starts one new worker. It compiles nothing first, unless a cold start could be mistaken for the hang."""
    return Workers(
        launch_of(repro),
        start_method="persistent",
        count=1,
        warm_up="built" if KINDS[repro.manifest.kind].is_timeout else "cold",
        gpus=device != "cpu",
        variables=repro.manifest.state.env,
    )


def fresh_workers(repro: Repro, *, build: bool) -> Workers:
    """Starts two workers like `fresh_worker`'s. On CPU they are forks of a process that has compiled nothing."""
    on_gpu = repro.manifest.hardware.device != "cpu"
    return Workers(
        launch_of(repro),
        start_method="persistent" if on_gpu else "fork",
        count=2,
        warm_up="built" if KINDS[repro.manifest.kind].is_timeout else "headers" if build else "probed",
        gpus=on_gpu,
        variables=repro.manifest.state.env,
    )


def warm_workers(repro: Repro, count: int | None, *, build: bool = True) -> Workers:
    """Starts workers that warm up with one compilation. By default there is one for each GPU or core.

    For a failure that is timed there is just one, so that it has the machine to itself.
    """
    on_gpu = repro.manifest.hardware.device != "cpu"
    count = 1 if KINDS[repro.manifest.kind].is_timed else count
    count = count or len(launch_of(repro).gpus() if on_gpu else os.sched_getaffinity(0)) or 1
    return Workers(
        launch_of(repro),
        start_method="persistent" if on_gpu else "fork",
        count=count,
        warm_up="built" if build else "compiled",
        gpus=on_gpu,
        variables=repro.manifest.state.env,
    )


def source_workers(repro: Repro, case: SourceCase, count: int | None, *, warm: bool = True) -> Workers:
    """Starts workers for a repro of the stage `source`. Each task gets a process that has run none of its code."""
    on_gpu = case.device_used(has_gpu=repro.manifest.hardware.device != "cpu") != "cpu"
    # A module of the user's may run a kernel when it is imported, and a process cannot be forked after that.
    libraries = () if repro.manifest.import_roots else tuple(case.imports)
    return Workers(
        replace(launch_of(repro), preloaded=libraries),
        start_method="persistent" if on_gpu else "fork",
        count=count or len(launch_of(repro).gpus() if on_gpu else os.sched_getaffinity(0)) or 1,
        warm_up="traced" if warm else "cold",
        gpus=on_gpu,
        variables=repro.manifest.state.env,
    )
