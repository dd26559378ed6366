"""What gates cost under Bazel: one beside its own script, and twenty beside one."""

import argparse
import shutil
from collections.abc import Mapping
from pathlib import Path

from benchmarks.ours import minify_cold, script_seconds
from benchmarks.running import Corpus, emptied, print_table, run
from support.cache import ROOT

_BUG = "avg_pool_ceil_backward"
_GATES = 20
_MODULE = f"""\
bazel_dep(name = "rules_repro", version = "0.1.0")
local_path_override(module_name = "rules_repro", path = "{ROOT}")
"""


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    workspace = emptied(corpus.work / "gates")
    (workspace / "MODULE.bazel").write_text(_MODULE)
    # Without this file, Bazel 7 downloads the rules of its default WORKSPACE.
    (workspace / "WORKSPACE.bzlmod").touch()
    try:
        print_table(filter(None, (_row(corpus, bug, workspace) for bug in args.bugs or [_BUG])))
    finally:
        _bazel(workspace, "clean", "--expunge")


def _row(corpus: Corpus, bug: str, workspace: Path) -> Mapping[str, object] | None:
    if not (repro := corpus.repro(bug)):
        return None
    place = corpus.work / bug / "gates"
    minify_cold(repro.path, place)
    for number in range(_GATES):
        # As in CI, a checkout has the minified form and none of the original's blobs.
        package = workspace / bug / str(number)
        shutil.copytree(repro.path, package, ignore=shutil.ignore_patterns("storages", "minified"))
        shutil.copytree(place / "minified", package / "minified", ignore=shutil.ignore_patterns("BUILD*"))
    flags = ["--nobuild_runfile_links", "--nocache_test_results", "--test_output=errors"]
    # This starts the server and fetches the toolchain, which a monorepo does once.
    _bazel(workspace, "test", *flags, f"//{bug}/0:all")
    script = script_seconds(place / "minified", place)
    one = _bazel(workspace, "test", *flags, f"//{bug}/1:all")
    many = _bazel(workspace, "test", *flags, f"//{bug}/...")
    return {
        "bug": bug,
        "standalone.py, s": script,
        "one gate, s": one,
        "ratio to the script": one / script,
        f"{_GATES} gates, s": many,
        "ratio to one": many / one,
    }


def _bazel(workspace: Path, *arguments: str) -> float:
    done = run([ROOT / "tools/bazel", *arguments], workspace / "bazel.log")
    if done.status:
        raise SystemExit(done.output)
    return done.seconds
