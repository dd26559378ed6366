"""Evaluates BUCK files with Buck2's own interpreter, and expands their targets as its prelude would."""

import glob
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import starlark

ROOT = Path(__file__).resolve().parents[2]

# The attributes that the prelude declares for these rules, as far as a macro might want them.
COMMON = {"name": str, "visibility": list, "labels": list, "exec_compatible_with": list}
ATTRIBUTES = {
    "command_alias": {"exe": str, "args": list, "env": dict, "resources": list},
    "filegroup": {"srcs": dict | list, "copy": bool, "out": str},
    "genrule": {"srcs": dict | list, "out": str, "cmd": str, "env": dict, "cacheable": bool, "weight": int},
    "python_binary": {"main": str, "main_module": str, "deps": list, "package_style": str},
    "python_library": {"srcs": dict | list, "resources": dict | list, "base_module": str, "deps": list},
    "sh_test": {
        "test": str,
        "args": list,
        "env": dict,
        "resources": list,
        "remote_execution": dict | str | None,
    },
}
GLOBALS = starlark.Globals.standard().extended_by(
    [starlark.LibraryExtension.StructType, starlark.LibraryExtension.Json]
)


class Package:
    def __init__(self, directory, **config):
        self.directory, self.config, self.targets = directory, config, {}
        self._evaluate(directory / "BUCK")

    def _declare(self, rule, attributes):
        for key, value in attributes.items():
            assert isinstance(value, (COMMON | ATTRIBUTES[rule])[key]), (rule, key, value)
        assert attributes["name"] not in self.targets
        self.targets[attributes["name"]] = {"rule": rule, **attributes}

    def _glob(self, include, exclude):
        def matches(patterns):
            return {path for p in patterns for path in glob.glob(p, root_dir=self.directory, recursive=True)}

        return sorted(
            path for path in matches(include) - matches(exclude) if (self.directory / path).is_file()
        )

    def _evaluate(self, path):
        module = starlark.Module()
        module.add_callable("declare", self._declare)
        module.add_callable("find", self._glob)
        module.add_callable("package_name", lambda: self.directory.name)
        module.add_callable("read_root_config", lambda section, key, default: self.config.get(key, default))
        names = [*ATTRIBUTES, "glob", "package_name", "read_root_config"]
        prelude = [f"{rule} = lambda **attributes: declare({rule!r}, attributes)" for rule in ATTRIBUTES]
        prelude.append("glob = lambda include, exclude = []: find(include, exclude)")
        prelude.append(f"native = struct({', '.join(f'{name} = {name}' for name in names)})")
        starlark.eval(module, starlark.parse("prelude", "\n".join(prelude)), GLOBALS)

        def load(label):
            package, _, name = label.removeprefix("@rules_repro//").partition(":")
            return self._evaluate((ROOT / package if package else path.parent) / name).freeze()

        starlark.eval(module, starlark.parse(str(path), path.read_text()), GLOBALS, starlark.FileLoader(load))
        return module

    def build(self, name):
        target, out = self.targets[name], self.directory.parent / "buck-out" / name
        if out.exists():
            return out
        out.parent.mkdir(exist_ok=True)
        if target["rule"] == "filegroup":
            for link, source in target["srcs"].items():
                (out / link).parent.mkdir(parents=True, exist_ok=True)
                (out / link).symlink_to(
                    self.build(source[1:]) if source[0] == ":" else self.directory / source
                )
        else:
            command = ["bash", "-ec", self._expand(target["cmd"])]
            sources = " ".join(str(self.directory / source) for source in target.get("srcs", []))
            subprocess.run(
                command, check=True, cwd=out.parent, env=os.environ | {"OUT": name, "SRCS": sources}
            )
        return out

    def run(self, name):
        target = self.targets[name]
        program = self._executable(target.get("exe") or target["test"])
        command = [*program, *map(self._expand, target["args"])]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.directory.parent)

    def _executable(self, label):
        return [sys.executable, "-m", self.targets[label.removeprefix(":")]["main_module"]]

    def _expand(self, text):
        text = re.sub(r"\$\(exe_target (\S+?)\)", lambda found: shlex.join(self._executable(found[1])), text)
        return re.sub(r"\$\(location :(\S+?)\)", lambda found: str(self.build(found[1])), text)
