"""Writes and updates the torch_repro() call that makes a repro directory a build target."""

import os
import re
import shlex
import textwrap
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.files import replace_text
from torch_repro._store.manifest import Manifest
from torch_repro._store.repro import MANIFEST, SOURCE, STORAGES, Repro
from torch_repro._targets.libraries import libraries_in, library_of
from torch_repro._targets.starlark import Call, Value, read_calls, render_call
from torch_repro._targets.workspace import BAZEL, BUCK2, BUILD_FILES, Workspace, build_file

# A `torch_repro_runner` sets this to its own label, so that what it captures runs with it too.
RUNNER_VARIABLE = "TORCH_REPRO_RUNNER"

_MACRO = "torch_repro"
# A fair measurement needs the machine to itself.
_ALONE = "exclusive-if-local"
_STORE = "@torch_repro_blobs//:"
_BLOB = re.compile(rf"({STORAGES}/|{_STORE})[0-9a-f]{{64}}")
_LOADS = {BAZEL: "@rules_repro//repro:defs.bzl", BUCK2: "@rules_repro//repro/buck:defs.bzl"}


def write_targets(
    repro: Repro,
    *,
    name: str,
    destination: Path,
    build_system: str | None = None,
    given: dict[str, Value] | None = None,
    blobs_only: bool = False,
) -> None:
    """Writes the build file into `repro.path`, which is or will become `destination`.

    A new file gets the `given` attributes too. In an existing file, only `data` and the attributes that repeat
    the manifest are changed, or with `blobs_only` just `data`.
    """
    workspace = Workspace.around(destination, build_system)
    system = build_system or (workspace.build_system if workspace else _system_in_use(destination))
    manifest = repro.manifest
    pushed = workspace.pushed_blobs() if workspace and system == BAZEL and not manifest.local_only else set()
    blobs = [(_STORE if digest in pushed else f"{STORAGES}/") + digest for digest in sorted(manifest.blobs)]
    existing = build_file(repro.path, system) or build_file(destination, system)
    if existing:
        text = _updated_build_file(
            _macro_call(existing), {} if blobs_only else _from_manifest(manifest), blobs
        )
    else:
        attributes = {"name": re.sub(r"[^A-Za-z0-9_.+-]", "_", name), "data": blobs, **(given or {})}
        text = _new_build_file(manifest, attributes, destination, workspace, system)
    replace_text(repro.path / (existing.name if existing else BUILD_FILES[system][0]), text)


def rewrite_targets(repro: Repro, *, blobs_only: bool = False) -> None:
    """Brings the build files that a repro has in line with its manifest."""
    for system in BUILD_FILES:
        if build_file(repro.path, system):
            write_targets(repro, name="", destination=repro.path, build_system=system, blobs_only=blobs_only)


def libraries_of(original: Path, destination: Path, manifest: Manifest) -> dict[str, Value]:
    """Returns the `deps` and `runner` of the repro at `original`, if `destination` is in the same workspace."""
    workspace = Workspace.around(destination)
    path = build_file(original, workspace.build_system) if workspace else None
    if not workspace or not path or Workspace.around(original) != workspace:
        return {}
    return libraries_in(_macro_call(path), original, workspace, manifest)


def labels_named_by(directory: Path) -> list[str]:
    """Returns the labels that a repro's build files list in `deps` and `runner`."""
    calls = [_macro_call(path) for system in BUILD_FILES if (path := build_file(directory, system))]
    return [label for call in calls for name in ("deps", "runner") for label in call.strings(name)]


def target_label(directory: Path, workspace: Workspace) -> str | None:
    """Returns the label of a repro's target, or None if the directory is outside the workspace or has no build file."""
    path = build_file(directory, workspace.build_system)
    if not path or not directory.resolve().is_relative_to(workspace.root):
        return None
    name = _macro_call(path).get("name")
    return workspace.label(directory, name) if isinstance(name, str) else None


def next_commands(destination: Path) -> list[str]:
    """Returns the commands to suggest after a capture. There are none outside a workspace."""
    workspace = Workspace.around(destination, _system_in_use(destination))
    label = target_label(destination, workspace) if workspace else None
    if not workspace or not label:
        return []
    test = shlex.join([workspace.command, "test", f"{label}.test"])
    if workspace.build_system == BUCK2:
        return [shlex.join([workspace.command, "build", f"{label}.minify", "--show-output"]), test]
    runner = next(iter(_macro_call(build_file(destination, BAZEL) or destination).strings("runner")), None)
    path = os.path.relpath(destination)
    return [
        *(hint(workspace.command, workspace.rules, runner, verb, path) for verb in ("minify", "analyze")),
        test,
    ]


def hint(bazel: str, rules: str, runner: str | None, verb: str, argument: str) -> str:
    """Spells a command for Bazel. It goes through the user's runner, if any, so that no toolchain is fetched."""
    words = [runner, "--", verb] if runner else [f"{rules}:{verb}", "--"]
    return shlex.join([bazel, "run", *words, argument])


def _system_in_use(directory: Path) -> str:
    return BUCK2 if build_file(directory, BUCK2) else BAZEL


def _macro_call(path: Path) -> Call:
    # A monorepo may wrap the macro under another name, so the call is also recognized by its `manifest`.
    for call in read_calls(path):
        if call.function == _MACRO or call.get("manifest") == MANIFEST:
            return call
    raise ReproError(f"{path} has no {_MACRO}() call: add one, or delete the file.")


def device_of(manifest: Manifest) -> str:
    return manifest.hardware.device.partition(":")[0]


def _from_manifest(manifest: Manifest) -> dict[str, Value]:
    attributes: dict[str, Value] = {"torch": manifest.toolchain.torch, "device": device_of(manifest)}
    return attributes | ({"local_only": True} if manifest.local_only else {})


def _updated_build_file(call: Call, attributes: dict[str, Value], blobs: list[str]) -> str:
    for name, value in attributes.items():
        if call.get(name) != value:
            call = call.set(name, value)
    return call.replace_items("data", _BLOB, blobs).text


def _new_build_file(
    manifest: Manifest,
    attributes: dict[str, Value],
    destination: Path,
    workspace: Workspace | None,
    system: str,
) -> str:
    attributes = {"src": SOURCE, "manifest": MANIFEST, **_from_manifest(manifest), **attributes}
    if system == BAZEL and (runner := os.environ.get(RUNNER_VARIABLE)):
        attributes.setdefault("runner", runner)
    if system == BAZEL and manifest.cost:
        attributes.setdefault("tags", [_ALONE])
    comment = ""
    if "deps" not in attributes:
        roots = [Path(os.path.abspath(destination / root)) for root in manifest.import_roots]
        owners = {module: workspace and library_of(module, roots, workspace) for module in manifest.imports}
        if deps := {label for label in owners.values() if label}:
            attributes["deps"] = sorted(deps)
        if "runner" not in attributes and (unknown := [name for name, label in owners.items() if not label]):
            modules = ", ".join(map(ascii, unknown))
            note = f"{SOURCE} imports {modules}: list the libraries that hold them in `deps`."
            comment = "".join(f"# {line}\n" for line in textwrap.wrap(note, 100))
    return f'load("{_LOADS[system]}", "{_MACRO}")\n\n{comment}{render_call(_MACRO, attributes)}'
