"""The module as a registry would serve it."""

import base64
import hashlib
import json
import re
import shutil

import pytest
import yaml

from bazel.harness import ROOT
from targets.samples import write_sample

_DOCUMENTED_MACROS = """
starlark_doc_extract(name = "docs", src = "macros.bzl", deps = ["@rules_repro//repro:defs"])
"""


def publish(project, registry):
    module = (project / "MODULE.bazel").read_text()
    version = re.search(r'\bversion = "(.+)"', module)[1]
    source = json.loads((project / ".bcr/source.template.json").read_text().replace("{VERSION}", version))
    shutil.copytree(project, registry / source["strip_prefix"])
    archive = registry / source["url"].rpartition("/")[2]
    shutil.make_archive(str(archive).removesuffix(".tar.gz"), "gztar", registry, source["strip_prefix"])
    digest = base64.b64encode(hashlib.sha256(archive.read_bytes()).digest()).decode()
    source |= {"url": archive.as_uri(), "integrity": f"sha256-{digest}"}
    entry = registry / "modules/rules_repro" / version
    entry.mkdir(parents=True)
    (entry / "MODULE.bazel").write_text(module)
    (entry / "source.json").write_text(json.dumps(source))


@pytest.mark.slow
def test_the_release_archive_installs_through_a_registry(workspace, tmp_path):
    publish(workspace.root.with_name("rules_repro"), tmp_path)
    module = workspace.root / "MODULE.bazel"
    module.write_text(module.read_text().partition("local_path_override")[0])
    workspace.configure(f"--registry={tmp_path.as_uri()}")
    (task,) = yaml.safe_load((ROOT / ".bcr/presubmit.yml").read_text())["tasks"].values()
    workspace.append(
        "macros.bzl", 'load("@rules_repro//repro:defs.bzl", "torch_repro")\nours = torch_repro\n'
    )
    workspace.append("BUILD.bazel", _DOCUMENTED_MACROS)
    workspace.bazel("build", "//:docs", *task["build_targets"])
    write_sample(workspace.root / "x")
    assert "The known bug is still there" in workspace.bazel("test", "--test_output=all", "//x:x.test")
