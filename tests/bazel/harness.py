"""Copies of the consumer workspace, and the Bazel and the pool that they use."""

import collections
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAUNCHER = ROOT / "tools/bazel"
CPU, CUDA = "torch_2_13_cpu", "torch_2_14_cuda"
_PYTHON_RULE = """\
def _impl(ctx):
    return [platform_common.ToolchainInfo(py2_runtime = None, py3_runtime = ctx.attr.runtime[PyRuntimeInfo])]

python = rule(_impl, attrs = {"runtime": attr.label()})
"""
_PYTHON_TOOLCHAIN = """\
load(":defs.bzl", "python")

py_runtime(name = "runtime", interpreter_path = {interpreter!r}, python_version = "PY3")

python(name = "pair", runtime = ":runtime")

toolchain(name = "python", toolchain = ":pair", toolchain_type = "@bazel_tools//tools/python:toolchain_type")
"""


@dataclass(frozen=True)
class Flavor:
    version: str
    # What the names of the extension's repositories start with.
    repositories: str
    flags: tuple[str, ...] = ()


FLAVORS = {
    "bzlmod-7": Flavor("7.7.1", "rules_repro~~repro~"),
    "workspace-7": Flavor("7.7.1", "", ("--config=workspace",)),
    "bzlmod-9": Flavor("9.0.0", "rules_repro++repro+"),
}


def run(command, status=0, **options):
    """Stdout and stderr together."""
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == status, f"{command} exited {done.returncode}:\n{done.stdout[-8000:]}"
    return done.stdout


def archive_project(destination):
    """The checkout as `git archive` would give it, were all its changes committed."""
    destination.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as history:
        run(["git", "init", "-q", "--bare", history])
        git = ["git", f"--git-dir={history}", f"--work-tree={ROOT}"]
        run([*git, "add", "-A"], cwd=ROOT)
        run([*git, "archive", "-o", f"{history}/project.tar", run([*git, "write-tree"]).strip()], cwd=ROOT)
        run(["tar", "-xf", f"{history}/project.tar", "-C", destination])


@functools.cache
def fetched(toolchain):
    """A toolchain as the project's own workspace fetches it. Copies share it, as a fetch takes minutes."""
    try:
        run([LAUNCHER, "build", "--nobuild", "//repro:run", f"--//repro:toolchain={toolchain}"], cwd=ROOT)
        base = Path(run([LAUNCHER, "info", "output_base"], cwd=ROOT).splitlines()[-1])
    finally:
        run([LAUNCHER, "shutdown"], cwd=ROOT)
    (path,) = base.glob(f"external/*torch_repro_toolchain_{toolchain}")
    return path


@dataclass(frozen=True)
class Workspace:
    root: Path
    flavor: Flavor
    output_base: Path

    def command(self, *arguments):
        return [LAUNCHER, f"--output_base={self.output_base}", *arguments]

    @property
    def options(self):
        return {"cwd": self.root, "env": os.environ | {"USE_BAZEL_VERSION": self.flavor.version}}

    def bazel(self, *arguments, status=0):
        return run(self.command(*arguments), status, **self.options)

    def tool(self, name, *arguments, flags=(), status=0):
        return self.bazel("run", *flags, f"@rules_repro//repro:{name}", "--", *arguments, status=status)

    def configure(self, *flags):
        self.append("user.bazelrc", "".join(f"common {flag}\n" for flag in flags))

    def use_this_python(self):
        """Makes it the Python of Bazel 7's built-in py_binary."""
        self.append("python/defs.bzl", _PYTHON_RULE)
        self.append("python/BUILD.bazel", _PYTHON_TOOLCHAIN.format(interpreter=sys.executable))
        # This Python may be below /tmp, which the sandbox hides.
        self.configure("--extra_toolchains=//python", "--noincompatible_sandbox_hermetic_tmp")

    def reset(self):
        self.root.mkdir(exist_ok=True)
        # The directory itself stays, as Bazel's server works in it.
        run(["find", self.root, "-mindepth", "1", "-delete"])
        shutil.copytree(
            self.root.with_name("rules_repro") / "tests/e2e/consumer", self.root, dirs_exist_ok=True
        )
        self.configure(*self.flavor.flags)
        self.share(CPU)

    def append(self, path, text):
        (self.root / path).parent.mkdir(exist_ok=True)
        with (self.root / path).open("a") as file:
            file.write(text)

    def capture(self, *program, status=10):
        """The one repro of a program, as a path below the root."""
        output = self.tool("capture", "--json", "--", "python", *program, status=status)
        (path,) = last_json(output)["repros"]
        return Path(path).relative_to(self.root)

    def share(self, toolchain):
        name = f"{self.flavor.repositories}torch_repro_toolchain_{toolchain}"
        self.configure(f"--override_repository={name}={fetched(toolchain)}")

    def actions(self, label, *flags):
        """The engine's actions of a target, each with its execution platform and the paths of its inputs."""
        query = f'mnemonic("TorchRepro.*|TestRunner", {label})'
        text = self.bazel(
            "aquery", "--output=text", "--ui_event_filters=-info", "--noshow_progress", *flags, query
        )
        blocks = [block for block in text.split("\n\n") if "Mnemonic:" in block]
        lines = [(line.strip().partition(": ") for line in block.splitlines()) for block in blocks]
        return [{key: value for key, _, value in fields} for fields in lines]

    def spawns(self, *arguments, status=0):
        """Runs Bazel, and returns how each minify action that it needed was run."""
        log = self.root.parent / "spawns.json"
        self.bazel(arguments[0], f"--execution_log_json_file={log}", *arguments[1:], status=status)
        records = json.loads("[" + log.read_text().replace("\n}{", "\n},{") + "]")
        return [record for record in records if record["mnemonic"] == "TorchReproMinify"]


@contextmanager
def consumer(directory, flavor="bzlmod-7"):
    archive_project(directory / "rules_repro")
    with room_for_links() as output_base:
        workspace = Workspace(directory / "consumer", FLAVORS[flavor], output_base)
        workspace.reset()
        try:
            yield workspace
        finally:
            workspace.bazel("shutdown")


@contextmanager
def room_for_links():
    """Each sandbox links every file of a toolchain, and some disks take minutes to delete that many links."""
    memory = os.statvfs("/dev/shm")
    roomy = memory.f_bavail * memory.f_frsize > 12 << 30 and not memory.f_flag & os.ST_NOEXEC
    with tempfile.TemporaryDirectory(dir="/dev/shm" if roomy else None) as directory:
        yield Path(directory)


def label(path):
    return f"//{path}:{Path(path).name}"


def last_json(output):
    return json.loads(output.splitlines()[-1])


def tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def replace_in(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@dataclass(frozen=True)
class Pool:
    state: Path
    port: int

    @property
    def flags(self):
        return ("--config=pool", f"--remote_executor=grpc://127.0.0.1:{self.port}")

    def control(self, verb):
        return run([ROOT / "tools/pool", verb, f"--state={self.state}", f"--port={self.port}"])

    def pid(self, service):
        return int(dict(map(str.split, self.control("status").splitlines()))[service])

    def actions(self):
        """How many each worker has finished."""
        logs = {name: (self.state / f"worker-{name}.log").read_text() for name in ("cpu", "gpu")}
        return collections.Counter(
            {name: log.count("Runner exited with code 0") for name, log in logs.items()}
        )


@contextmanager
def running_pool():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # A short path, as it holds sockets.
    with room_for_links() as state:
        pool = Pool(state, port)
        try:
            pool.control("start")
            yield pool
        finally:
            pool.control("stop")
