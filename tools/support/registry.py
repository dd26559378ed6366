"""A module registry on disk, so that Bazel never asks a real one.

Bazel resolves every dependency of its built-in `bazel_tools`, though this project builds with none of
them. Each gets an empty module, but for `platforms`, of which Bazel's binary holds a copy.
"""

import json
import re
import zipfile
from pathlib import Path

from support.cache import ROOT, fingerprint, once

_DEPENDENCY = re.compile(r'bazel_dep\(\s*name = "([^"]+)",\s*version = "([^"]+)"')


def _as_filegroup(name: str) -> str:
    return f"def {name}(name, **_):\n    native.filegroup(name = name, applicable_licenses = [])\n"


def _as_native(*names: str) -> str:
    return "".join(f"def {name}(**kwargs):\n    native.{name}(**kwargs)\n" for name in names)


# What the packages of `platforms` and `bazel_tools` load.
_STAND_INS = {
    "bazel_skylib/bzl_library.bzl": _as_filegroup("bzl_library"),
    "rules_cc/cc/defs.bzl": _as_native("cc_library", "cc_toolchain", "cc_toolchain_suite"),
    "rules_python/python/defs.bzl": _as_native("py_binary", "py_test") + _as_filegroup("py_runtime_pair"),
    "rules_license/rules/license.bzl": _as_filegroup("license"),
    "rules_shell/shell/sh_binary.bzl": _as_filegroup("sh_binary"),
}


def bazelrc(binary: Path) -> Path:
    """The flags that point this Bazel at its registry."""
    key = f"{binary.resolve()} {binary.stat().st_size} {_platforms_wanted()} {Path(__file__).read_text()}"
    return once(f"registry-{fingerprint(key)}", lambda directory: _generate(binary, directory)) / "bazelrc"


def _platforms_wanted() -> str:
    return dict(_DEPENDENCY.findall((ROOT / "MODULE.bazel").read_text()))["platforms"]


def _generate(binary: Path, directory: Path) -> None:
    def write(path: str, text: str) -> None:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)

    with zipfile.ZipFile(binary) as archive:
        modules = _DEPENDENCY.findall(archive.read("embedded_tools/MODULE.bazel").decode())
        archive.extractall(directory / "src", [n for n in archive.namelist() if n.startswith("platforms/")])
    # Bazel 7's own @local_config_platform asks for 0.0.7.
    for name, version in [("platforms", "0.0.7"), ("platforms", _platforms_wanted()), *modules]:
        text = f'module(name = "{name}", version = "{version}")\n'
        if name == "platforms":
            text += f'bazel_dep(name = "rules_license", version = "{dict(modules)["rules_license"]}")\n'
            text += 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")\n'
        write(f"modules/{name}/{version}/MODULE.bazel", text)
        write(f"modules/{name}/{version}/source.json", json.dumps({"type": "local_path", "path": name}))
        write(f"src/{name}/MODULE.bazel", text)
    for path, text in _STAND_INS.items():
        write(f"src/{path}", text)
        write(f"src/{Path(path).parent}/BUILD", "")
    lines = [f"common --registry={directory.as_uri()}", "common --lockfile_mode=off"]
    if directory.resolve().is_relative_to("/tmp"):
        # The sandbox hides /tmp, and with it the Bazel and the toolchains of a home directory that is there.
        lines.append("build --sandbox_add_mount_pair=/tmp")
    # Without Bzlmod, Bazel 7 adds rules to a WORKSPACE file that would download these.
    lines.append("common:workspace --noenable_bzlmod")
    for name in ("bazel_skylib", "rules_cc", "rules_license", "rules_python"):
        write(f"src/{name}/WORKSPACE", "")
        lines.append(f"common:workspace --override_repository={name}={directory}/src/{name}")
    write("bazel_registry.json", json.dumps({"module_base_path": "src"}))
    write("bazelrc", "\n".join(lines) + "\n")
