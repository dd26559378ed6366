"""Finds and edits a compile_test() call in the user's BUILD file."""

import re
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.files import replace_text
from torch_repro._store.manifest import Manifest
from torch_repro._targets.libraries import libraries_in, library_of
from torch_repro._targets.starlark import Call, Value, read_calls
from torch_repro._targets.workspace import BAZEL, Workspace, build_file, short_label
from torch_repro._targets.writer import target_label


@dataclass(frozen=True)
class CompileTest:
    workspace: Workspace
    path: Path
    name: str

    @classmethod
    def find(cls, workspace: Workspace, package: Path, name: str) -> "CompileTest":
        path = build_file(package, BAZEL)
        if not path or not package.is_relative_to(workspace.root):
            raise ReproError(f"{package} is not a package of this workspace: check the label of the test.")
        if name not in (call.get("name") for call in read_calls(path)):
            raise ReproError(f"{path} declares no test named {name}: check the label of the test.")
        return cls(workspace, path, name)

    @property
    def package(self) -> Path:
        return self.path.parent

    @property
    def outputs(self) -> Path:
        root = self.workspace.root
        return root / "bazel-testlogs" / self.package.relative_to(root) / self.name / "test.outputs"

    def attributes_for(self, manifest: Manifest) -> dict[str, Value]:
        """Returns the attributes that a repro from this test needs to run as the test did, and be visible to it."""
        attributes = libraries_in(self._call(), self.package, self.workspace, manifest)
        # A module may come from the test's `main`, or from `deps` that are not written out.
        owners = {library_of(module, [self.package], self.workspace) for module in manifest.imports}
        listed = attributes.get("deps", [])
        assert isinstance(listed, list)
        if deps := listed or sorted(filter(None, owners)):
            attributes["deps"] = deps
        return {"visibility": [self.workspace.label(self.package, "__pkg__")], **attributes}

    def allow(self, repro: Path) -> list[str]:
        """Lists a repro in `known`. It returns the edits that are left to the user."""
        call, label = self._call(), short_label(target_label(repro, self.workspace) or "")
        if not label or call.mentions("known", label):
            return []
        if call.has_unpacked_attributes and not call.has("known"):
            return [
                f'Add "{label}" to `known` of {self.name} in {self.path}, which takes attributes from elsewhere.'
            ]
        replace_text(self.path, call.replace_items("known", re.compile(re.escape(label)), [label]).text)
        return []

    def _call(self) -> Call:
        return next(call for call in read_calls(self.path) if call.get("name") == self.name)
