"""Finds and edits a compile_test() call in the user's BUILD file."""

import re
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.files import replace_text
from torch_repro._store.manifest import Manifest
from torch_repro._targets.libraries import libraries_in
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
        return {
            "visibility": [self.workspace.label(self.package, "__pkg__")],
            **libraries_in(self._call(), self.package, self.workspace, manifest),
        }

    def allow(self, repro: Path) -> None:
        if label := target_label(repro, self.workspace):
            label = short_label(label)
            known = self._call().replace_items("known", re.compile(re.escape(label)), [label])
            replace_text(self.path, known.text)

    def _call(self) -> Call:
        return next(call for call in read_calls(self.path) if call.get("name") == self.name)
