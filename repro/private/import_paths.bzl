"""Collects the directories that a library expects on sys.path.

Reading `imports` through an aspect serves every kind of py_library, with no dependency on rules_python.
"""

load(":paths.bzl", "package_path")

visibility("//repro/...")

ImportPathsInfo = provider(doc = "Import roots.", fields = {"paths": "depset[str], below the runfiles directory."})

def _import_paths_impl(target, ctx):
    package = package_path(target.label, ctx.workspace_name)
    imports = getattr(ctx.rule.attr, "imports", [])
    deps = getattr(ctx.rule.attr, "deps", [])
    return [ImportPathsInfo(paths = depset(
        [package + "/" + path for path in imports if type(path) == "string"],
        transitive = [dep[ImportPathsInfo].paths for dep in deps if type(dep) == "Target" and ImportPathsInfo in dep],
    ))]

import_paths = aspect(implementation = _import_paths_impl, attr_aspects = ["deps"])
