"""Brings the repros in a compile_test's outputs into the source tree."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from torch_repro._bazel.packages import package_of
from torch_repro._errors import ReproError
from torch_repro._replay.filing import place_repro, relative_roots
from torch_repro._replay.stored import case_of, source_case_of
from torch_repro._store.files import scratch
from torch_repro._store.manifest import Manifest
from torch_repro._store.repro import Repro, find_repros
from torch_repro._targets import write_targets
from torch_repro._targets.compile_tests import CompileTest
from torch_repro._targets.libraries import source_of
from torch_repro._targets.visibility import file_that_hides
from torch_repro._targets.workspace import BAZEL, Workspace
from torch_repro._targets.writer import labels_named_by

_ARCHIVE = "outputs.zip"


@dataclass(frozen=True)
class Adopted:
    """`edits` has a sentence for each change that the user must still make before the tests are green."""

    path: Path
    edits: list[str]


def adopt(label: str, outputs: Path | None, out: Path) -> list[Adopted]:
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
        found = [Repro.open(path) for path in _repros_in(outputs, test, staging)]
        if not found:
            raise ReproError(
                f"{outputs} holds no repro: run {label} first, which saves one for each new failure."
            )
        return [_adopt(repro, test, out / repro.path.name, staging) for repro in found]


def _repros_in(outputs: Path, test: CompileTest, staging: Path) -> list[Path]:
    """Finds the test's repros in a directory or a zip file, which CI may have made of the logs of many tests."""
    top = _unzipped(outputs, staging / "download") if outputs.is_file() else outputs
    if by_test := [path for path in top.rglob(test.outputs.name) if path.parent != top]:
        # An upload drops the leading directories that all of its files share.
        ours = [path for path in by_test if f"/{test.outputs}".endswith(f"/{path.relative_to(top)}")]
        wanted = test.outputs.relative_to(test.workspace.root / "bazel-testlogs")
        places = ours or [path for path in by_test if str(path).endswith(f"/{wanted}")]
    else:
        places = [top]
    # Bazel 7 zips a test's outputs, unlike Bazel 9.
    archives = [archive for place in places for archive in sorted(place.rglob(_ARCHIVE))]
    places += [_unzipped(archive, staging / f"outputs-{index}") for index, archive in enumerate(archives)]
    return [path for place in places for path in find_repros(place)]


def _unzipped(archive: Path, directory: Path) -> Path:
    try:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(directory)
    except zipfile.BadZipFile as error:
        raise ReproError(f"{archive} cannot be unpacked: {error}.") from None
    return directory


def _adopt(repro: Repro, test: CompileTest, destination: Path, staging: Path) -> Adopted:
    # This raises if the repro is malformed.
    (source_case_of if repro.manifest.stage == "source" else case_of)(repro)
    candidates = (test.workspace.root, test.package)
    roots = [root for root in candidates if any(source_of(module, root) for module in repro.manifest.imports)]
    manifest = replace(repro.manifest, import_roots=relative_roots(roots, destination.resolve()))
    copy = Repro.write(staging / destination.name, manifest, repro.source, repro.blobs)
    inherited = test.attributes_for(manifest)

    def add_target(place: Path) -> None:
        write_targets(copy, name=place.name, destination=place, build_system=BAZEL, given=inherited)

    place = place_repro(copy, destination.parent, add_target)
    return Adopted(place, [*test.allow(place), *_edits_for_libraries(place, manifest, test)])


def _edits_for_libraries(place: Path, manifest: Manifest, test: CompileTest) -> list[str]:
    workspace, labels = test.workspace, labels_named_by(place)
    edits = [
        f'Add "{workspace.label(place.parent, "__subpackages__")}" to the visibility of {label} in {path}.'
        for label in labels
        if (path := file_that_hides(label, place, workspace))
    ]
    if manifest.imports and not labels:
        modules = ", ".join(manifest.imports)
        edits.append(
            f"The repro imports {modules}: list the libraries that hold them in `deps` of its BUILD file."
        )
    return edits
