"""Repros that are written as text, and filed with the failure that a replay finds."""

from support.commands import TESTS
from torch_repro._case.serialized import SerializedCase
from torch_repro._replay import judge
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.tasks import Replay
from torch_repro._store.blobs import Blobs
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers


def filed(out, case):
    blobs = Blobs((out / ".blobs",))
    with Workers(Launch.importing_from([TESTS], ""), "persistent", 1, "cold") as workers:
        seen = judge.observe(workers, Replay(SerializedCase.of(case, blobs), ReplayOptions()), {})
    assert seen.failure, seen
    manifest = manifest_for(case, seen.failure, ReplayOptions(), seen.toolchain, None)
    return file_repro(out, case, manifest, blobs)


def contents(directory):
    return {str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()}
