"""Starts the command from a target, whose leading arguments say what the build system has declared."""

import argparse
import contextlib
import functools
import os
import sys
from pathlib import Path

from torch_repro._bazel.action_errors import ActionError
from torch_repro._build_entry import bazel_run, surroundings
from torch_repro._build_entry.results import update_import_roots
from torch_repro._cli import terminal
from torch_repro._cli.junit import TEST_COMMANDS, Report
from torch_repro._cli.main import attempt, run_command
from torch_repro._cli.main import main as cli
from torch_repro._cli.terminal import Outcome
from torch_repro._commands.destination import DEFAULT_OUT
from torch_repro._errors import CannotJudge, ReproError
from torch_repro._store.repro import MANIFEST, MINIFIED, Repro
from torch_repro._targets.writer import RUNNER_VARIABLE, device_of
from torch_repro._workers.launch import installed_torch


def _declarations() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--repro", help="a directory of Bazel's runfiles")
    add("--directory", type=Path, help="the same, as Buck2 gives it")
    add("--package")
    add("--recorded-torch")
    add("--recorded-device")
    add("--may-travel", action="store_true")
    add("--import", dest="imports", action="append", default=[])
    add("--torch", help="the version to insist on")
    add("--flagged", action="store_true", help="the user has chosen the toolchain")
    add("--compiler", choices=("host", "pinned"), help="given for a toolchain, and not for a runner")
    add("--runner", help="the label of the runner that the target names")
    add(
        "--own-python",
        action="store_true",
        help="the test's program is a py_binary, which may bring its own torch",
    )
    add("--action-jobs", type=int, help="given in a build action")
    return parser


def main() -> int:
    parser, argv = _declarations(), sys.argv[1:]
    leading = []
    while argv and not parser.parse_known_args(argv[:1])[1]:
        leading.append(argv.pop(0))
    declared = parser.parse_args(leading)
    is_test = argv and argv[0] in TEST_COMMANDS and "TEST_TARGET" in os.environ
    directory = "." if is_test else os.environ.get("BUILD_WORKING_DIRECTORY", ".")
    with contextlib.chdir(directory):
        report = Report(argv)
    report.start()
    return int(attempt(lambda: Outcome(_start(declared, argv, directory)), report).status)


def _start(declared: argparse.Namespace, argv: list[str], directory: str) -> int:
    if declared.action_jobs:
        # Many actions write to one terminal.
        terminal.add_prefix(f"//{declared.package}")
    if declared.runner:
        os.environ[RUNNER_VARIABLE] = declared.runner
    if declared.compiler:
        surroundings.use_toolchain(pinned_compiler=declared.compiler == "pinned")
    elif not declared.directory:
        surroundings.use_runner()
    roots = [surroundings.runfile(root) for root in declared.imports]
    surroundings.use_libraries(roots, for_another_python=declared.own_python)
    os.chdir(directory)
    if declared.repro or declared.directory:
        return _on_own_repro(declared, argv)
    if argv[:1] == ["compile-test"]:
        return cli(argv, functools.partial(_compile_test, declared))
    return bazel_run.main(argv, any_torch=declared.flagged)


def _compile_test(declared: argparse.Namespace, args: argparse.Namespace) -> Outcome:
    _check_torch(declared)
    with surroundings.private_caches(many_kernels=True):
        outcome: Outcome = args.execute(args)
    return outcome


def _on_own_repro(declared: argparse.Namespace, argv: list[str]) -> int:
    """Runs a command on the target's own repro.

    It works from the top of the runfiles, so that messages name files as the source tree does.
    """
    if declared.directory:
        top, path = Path(), declared.directory
    else:
        directory = surroundings.runfile(f"{declared.repro}/{MANIFEST}").parent
        path = Path(declared.package)
        top = Path(os.path.normpath(directory.joinpath(*[".."] * len(path.parts))))
    verb, *rest = argv if argv and not argv[0].startswith("-") else ("run", *argv)

    def execute(args: argparse.Namespace) -> Outcome:
        for name in ("out", "resume", "minified", "junit"):
            if given := getattr(args, name, None):
                setattr(args, name, given.absolute())
        with contextlib.chdir(top), contextlib.ExitStack() as stack:
            repro = Repro.open(path)
            _check_attributes(declared, repro)
            _check_torch(declared)
            if declared.action_jobs or verb in TEST_COMMANDS:
                stack.enter_context(surroundings.private_caches(many_kernels=verb in ("minify", "analyze")))
            return _execute(declared, verb, repro, args)

    outcome = run_command([verb, str(path), *rest], execute)
    if declared.action_jobs and outcome.status:
        message = outcome.data.get("error") or outcome.data.get("text", "")
        print(ActionError(f"//{declared.package}", int(outcome.status), message).as_line(), file=sys.stderr)
    return int(outcome.status)


def _execute(declared: argparse.Namespace, verb: str, repro: Repro, args: argparse.Namespace) -> Outcome:
    workspace = os.environ.get("BUILD_WORKSPACE_DIRECTORY")
    source_directory = Path(workspace or os.getcwd(), declared.package)
    if "out" in args and not args.out:
        if not workspace:
            raise ReproError(f"{verb} needs --out here, as it cannot write into the source tree.")
        args.out = source_directory / DEFAULT_OUT[verb]
    if declared.action_jobs and "jobs" in args:
        args.jobs = min(declared.action_jobs, len(os.sched_getaffinity(0)))
    outcome: Outcome = args.execute(args)
    if verb == "minify":
        update_import_roots(
            args.out,
            repro,
            source_directory,
            source_directory / MINIFIED if declared.action_jobs else args.out,
        )
    if declared.action_jobs and verb in DEFAULT_OUT:
        return _for_the_driver(outcome, args.out)
    return outcome


def _for_the_driver(outcome: Outcome, out: Path) -> Outcome:
    """Puts an action's text into its JSON data, for the driver to show, and removes where the action ran from both."""
    text = outcome.text.replace(terminal.shown(out), bazel_run.OUT_MARK)
    data = {key: value for key, value in outcome.data.items() if key != "out"}
    return Outcome(outcome.status, data=data | {"text": text})


def _check_attributes(declared: argparse.Namespace, repro: Repro) -> None:
    """Checks that the target agrees with the manifest. Starlark cannot read that, so the build file repeats parts."""
    manifest = repro.manifest
    for attribute, given, recorded in (
        ("torch", declared.recorded_torch, manifest.toolchain.torch),
        ("device", declared.recorded_device, device_of(manifest)),
        ("local_only", False, manifest.local_only and declared.may_travel),
    ):
        if given != recorded:
            raise ReproError(
                f"{repro.path / MANIFEST} has {attribute} {recorded}, and its torch_repro() says {given}: "
                "make them agree."
            )


def _check_torch(declared: argparse.Namespace) -> None:
    if declared.torch and (found := installed_torch()) != declared.torch:
        raise CannotJudge(
            f"The target asks for torch {declared.torch}, and its Python has {found}: "
            "after an upgrade, `status --toolchain installed --update` moves repros to it."
        )


if __name__ == "__main__":
    sys.exit(main())
