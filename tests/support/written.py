"""Repros that are written as text, and filed with the failure that a replay finds."""

from support.commands import TESTS
from torch_repro._replay import judge
from torch_repro._replay.filing import file_repro, manifest_for
from torch_repro._replay.launch import Launch
from torch_repro._replay.subject import Plan, Subject
from torch_repro._replay.workers import Workers
from torch_repro._store.blobs import Blobs


def filed(out, case):
    blobs = Blobs((out / ".blobs",))
    with Workers(Launch.importing_from([TESTS], ""), "persistent", 1, "cold") as workers:
        seen = judge.observation_of(judge.submit(workers, Subject.of(case, blobs), Plan(), {}).result())
    assert seen.failure, seen
    manifest = manifest_for(case, seen.failure, Plan(), seen.toolchain, None)
    return file_repro(out, case, manifest, blobs)


def contents(directory):
    return {str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()}
