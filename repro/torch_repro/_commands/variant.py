"""Applies a command's flags to a repro in memory. The repro's files stay as they are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.dynamism import with_dynamic_sizes, with_static_sizes
from torch_repro._case.inputs import Storage
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._case.stand_ins import with_generated_data
from torch_repro._errors import ReproError
from torch_repro._replay import stored
from torch_repro._replay.indices import find_index_values, possible_indices
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import SOURCE, STORAGES, Repro
from torch_repro._workers.pool import Workers


@dataclass(frozen=True)
class Changes:
    """Holds the flags that override what a repro has recorded. None keeps the recorded value.

    `random_data` replaces the missing blobs with random data, and `no_save_dir` replaces all of them.
    """

    save_dir: Path | None = None
    no_save_dir: bool = False
    random_data: bool = False
    backend: str | None = None
    autocast: bool | None = None
    only_fwd: bool = False
    tracing_mode: str | None = None
    strict_accuracy: bool = False
    check_str: str | None = None


def variant_of(repro: Repro, changes: Changes, say: Callable[[str], None]) -> Repro:
    if changes == Changes():
        return repro
    manifest = repro.manifest
    blobs = _blobs(repro, changes.save_dir)
    if manifest.stage == "source":
        if replace(changes, save_dir=None, check_str=None) != Changes():
            raise ReproError(
                f"{repro.path} has no graph, as its stage is `source`. Of the flags that change a repro, only "
                "--save-dir and --check-str apply to it: edit its repro.py instead."
            )
        check_str = manifest.check_str if changes.check_str is None else changes.check_str
        return Repro(repro.path, replace(manifest, check_str=check_str), repro.source, blobs)
    recorded = replace(
        parse_case(repro.source, repro.path / SOURCE), stage=manifest.stage, state=manifest.state
    )
    case = with_compile_changes(recorded, changes, repro.path)
    if changes.no_save_dir or changes.random_data:
        absent = {digest for digest in case.blobs if changes.no_save_dir or not blobs.path(digest).exists()}
        storages = [
            name
            for name, item in case.inputs.items()
            if isinstance(item, Storage) and absent & {*item.pieces}
        ]
        kept = {device: blob for device, blob in case.state.random_state.items() if blob not in absent}
        case = with_generated_data(case, storages).with_state(random_state=kept)
        if absent:
            say(f"Using random data for {len(absent)} of the repro's {len(recorded.blobs)} blobs.")
            manifest = replace(manifest, random_data=True)
            case = _with_valid_indices(case, recorded, replace(repro, blobs=blobs), say)
    manifest = replace(
        manifest,
        state=case.state,
        strict_accuracy=manifest.strict_accuracy or changes.strict_accuracy,
        check_str=manifest.check_str if changes.check_str is None else changes.check_str,
        blobs={digest: size for digest, size in manifest.blobs.items() if digest in case.blobs},
    )
    source = repro.source if case.inputs == recorded.inputs else print_case(case)
    return Repro(repro.path, manifest, source, blobs)


def _with_valid_indices(case: Case, recorded: Case, repro: Repro, say: Callable[[str], None]) -> Case:
    """Puts the values of newly generated tensors in range, where the graph uses them as indices."""
    generated = [name for name, tensor in case.tensors.items() if tensor != recorded.inputs.get(name)]
    if not (names := possible_indices(case, generated)):
        return case
    with Workers(stored.launch_of(repro), "persistent", 1, "cold", gpus=case.device != "cpu") as workers:
        found = find_index_values(workers, case, repro.blobs, names, stored.timeouts_of(repro.manifest))
    if found.unsatisfied:
        say(
            f"No valid random indices were found for `{found.unsatisfied}`, so a wrong result proves nothing."
        )
    return found.applied_to(case)


def with_compile_changes(case: Case, changes: Changes, where: Path) -> Case:
    """Applies the changes that affect how the case is compiled, and ignores those that affect its data."""
    if changes.backend and changes.backend != case.state.backend:
        _require_dynamo(case, "--backend", where)
        case = case.with_state(backend=changes.backend, mode=None, options={})
    if changes.autocast:
        _require_dynamo(case, "--autocast", where)
        devices = {tensor.device.partition(":")[0] for tensor in case.tensors.values()} - {"cpu"}
        default = dict.fromkeys(sorted(devices), "float16") or {"cpu": "bfloat16"}
        case = case.with_state(autocast=case.state.autocast or default)
    elif changes.autocast is False:
        case = case.with_state(autocast={})
    if changes.only_fwd:
        case = case.with_state(backward=False, compiled_autograd=False)
    if changes.tracing_mode:
        return (
            with_dynamic_sizes(case)
            if changes.tracing_mode == "symbolic"
            else with_static_sizes(case, case.symbols)
        )
    return case


def _require_dynamo(case: Case, flag: str, where: Path) -> None:
    if case.stage != "dynamo":
        raise ReproError(
            f"{flag} needs a graph of the dynamo stage, and {where} has the {case.stage} stage: "
            "leave the flag out."
        )


def _blobs(repro: Repro, save_dir: Path | None) -> Blobs:
    if not save_dir:
        return repro.blobs
    if not save_dir.is_dir():
        raise ReproError(f"--save-dir names {save_dir}, which is not a directory.")
    return Blobs((*repro.blobs.directories, save_dir.absolute(), save_dir.absolute() / STORAGES))
