"""Brings the repros in a compile_test's outputs into the source tree."""

import zipfile
from dataclasses import replace
from pathlib import Path

from torch_repro._bazel.packages import package_of
from torch_repro._errors import ReproError
from torch_repro._replay.filing import place_repro, relative_roots
from torch_repro._replay.stored import case_of
from torch_repro._store.files import scratch
from torch_repro._store.repro import Repro, find_repros
from torch_repro._targets import write_targets
from torch_repro._targets.compile_tests import CompileTest
from torch_repro._targets.libraries import source_of
from torch_repro._targets.workspace import BAZEL, Workspace


def adopt(label: str, outputs: Path | None, out: Path) -> list[Path]:
    """Copies each repro in the test's outputs to a directory below `out`, and adds it to the test's `known`.

    A repro that is already there only gets the tensors that it lacks.
    """
    workspace = Workspace.around(Path(), BAZEL)
    if not workspace or Workspace.around(out, BAZEL) != workspace:
        raise ReproError(f"{out} and the current directory must be in one Bazel workspace.")
    package = package_of(label, workspace).resolve()
    test = CompileTest.find(workspace, package, label.partition(":")[2] or package.name)
    outputs = outputs or test.outputs
    with scratch(out) as staging:
        found = [Repro.open(path) for path in find_repros(_unpacked(outputs, staging / "outputs"))]
        if not found:
            raise ReproError(
                f"{outputs} holds no repro: run {label} first, which saves one for each new failure."
            )
        return [_adopt(repro, test, out / repro.path.name, staging) for repro in found]


def _unpacked(outputs: Path, directory: Path) -> Path:
    """Returns the directory with a test's outputs, unzipping them if needed: Bazel 7 zips them, unlike Bazel 9."""
    archive = outputs if outputs.is_file() else outputs / "outputs.zip"
    if not archive.is_file():
        return outputs
    try:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(directory)
    except zipfile.BadZipFile as error:
        raise ReproError(f"{archive} cannot be unpacked: {error}.") from None
    return directory


def _adopt(repro: Repro, test: CompileTest, destination: Path, staging: Path) -> Path:
    case_of(repro)  # Raises if the repro is malformed.
    candidates = (test.workspace.root, test.package)
    roots = [root for root in candidates if any(source_of(module, root) for module in repro.manifest.imports)]
    manifest = replace(repro.manifest, import_roots=relative_roots(roots, destination.resolve()))
    copy = Repro.write(staging / destination.name, manifest, repro.source, repro.blobs)
    inherited = test.attributes_for(manifest)

    def add_target(place: Path) -> None:
        write_targets(copy, name=place.name, destination=place, build_system=BAZEL, given=inherited)

    place = place_repro(copy, destination.parent, add_target)
    test.allow(place)
    return place
