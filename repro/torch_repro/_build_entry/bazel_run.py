"""Implements `bazel run //repro:COMMAND`. A command that runs a repro goes through that repro's own targets."""

import argparse
import contextlib
import functools
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torch_repro._bazel import packages
from torch_repro._bazel.build import Built, Failed, build
from torch_repro._bazel.client import Client
from torch_repro._build_entry import results
from torch_repro._cli.commands.minify import outcome_of
from torch_repro._cli.main import main as cli
from torch_repro._cli.terminal import Outcome, say, shown
from torch_repro._commands.destination import DEFAULT_OUT, destination_for
from torch_repro._commands.minify import Result, may_await_minifying
from torch_repro._errors import Exit, ReproError, as_repro_error
from torch_repro._store.files import scratch
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import installed_torch

# Stands for the result's directory in an action's text.
OUT_MARK = "<out>"

_BAZEL_FLAG = "--bazel-flag="
_COMMANDS_ON_A_REPRO = ("analyze", "export", "gate", "minify", "run")


def main(argv: list[str], *, any_torch: bool) -> int:
    root = os.environ.get("BUILD_WORKSPACE_DIRECTORY")
    if not root or not argv or argv[0] not in _COMMANDS_ON_A_REPRO:
        return cli(argv)
    flags = [word.removeprefix(_BAZEL_FLAG) for word in argv if word.startswith(_BAZEL_FLAG)]
    argv = [word for word in argv if not word.startswith(_BAZEL_FLAG)]
    return cli(argv, functools.partial(_execute, argv, Path(root), flags, any_torch))


def _execute(
    argv: list[str], root: Path, flags: list[str], any_torch: bool, args: argparse.Namespace
) -> Outcome:
    client, verb = Client.around(root, flags), argv[0]
    named: list[Path] = args.repros if "repros" in args else [args.repro]
    out = getattr(args, "out", None)
    paths = packages.directories(list(map(str, named)), client.workspace) if named else _unminified(client)
    if len(paths) > 1 and (out or verb != "minify"):
        raise ReproError(
            f"{'--out' if out else verb} takes one repro, and there are {len(paths)}: name just one."
        )
    if not paths:
        text = (
            f"There is no repro to {verb} there." if named else "No repro in this workspace needs minifying."
        )
        if verb == "gate":
            # A gate that checked nothing must not pass.
            raise ReproError(text)
        return Outcome(Exit.OK, text, {"repros": []})
    batch = _Batch(alone=len(named) == len(paths) == 1)
    repros: dict[Path, Repro] = {}
    labels: dict[Path, str | None] = {}
    for path in paths:
        with batch.working_on(path):
            repro = Repro.open(path)
            labels[path], repros[path] = packages.label_of(repro.path, client.workspace), repro
    if not all(labels.values()):
        return _without_targets(paths, list(repros.values()), any_torch, args)
    options = _uncacheable_options(argv[1:], named)
    if verb in DEFAULT_OUT and not options:
        places = {}
        for path, repro in repros.items():
            with batch.working_on(path):
                places[path] = destination_for(verb, repro, out)
        built = build(client, [f"{labels[path]}.{verb}" for path in places]) if places else {}
        for path, place in places.items():
            with batch.working_on(path):
                batch.outcomes[path] = _install(built[f"{labels[path]}.{verb}"], repros[path], place)
    else:
        options += [f"--out={out.absolute()}"] if out else []
        for path, label in labels.items():
            with batch.working_on(path):
                batch.outcomes[path] = _run_target(client, str(label), [verb, *options])
    return batch.outcome(paths)


@dataclass
class _Batch:
    """Collects the outcome of each repro. An error in one does not stop the others, unless it was named `alone`."""

    alone: bool
    outcomes: dict[Path, Outcome] = field(default_factory=dict)

    @contextlib.contextmanager
    def working_on(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (ReproError, OSError) as error:
            if self.alone:
                raise
            failure = as_repro_error(error, path)
            say(str(failure))
            self.outcomes[path] = Outcome(failure.status, data={"error": str(failure)})

    def outcome(self, paths: list[Path]) -> Outcome:
        outcomes = [self.outcomes[path] for path in paths]
        if self.alone:
            return outcomes[0]
        text = "\n\n".join(outcome.text for outcome in outcomes if outcome.text)
        rows = [{"repro": shown(path), **done.data} for path, done in zip(paths, outcomes, strict=True)]
        return Outcome(max(outcome.status for outcome in outcomes), text, {"repros": rows})


def _unminified(client: Client) -> list[Path]:
    return list(filter(may_await_minifying, packages.repros_below(client.workspace.root, client.workspace)))


def _uncacheable_options(words: list[str], named: list[Path]) -> list[str]:
    """Returns the arguments that rule out a cached action, as they change the result or are about this machine."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--json-file")
    parser.add_argument("--out")
    return [word for word in parser.parse_known_args(words)[1] if Path(word) not in named]


def _without_targets(
    paths: list[Path], repros: list[Repro], any_torch: bool, args: argparse.Namespace
) -> Outcome:
    found = installed_torch()
    for repro in repros:
        if not any_torch and repro.manifest.toolchain.torch != found:
            raise ReproError(
                f"{repro.path} was captured with torch {repro.manifest.toolchain.torch}, and this is {found}: "
                "move it into the workspace, or choose with --@rules_repro//repro:toolchain=NAME."
            )
    args.repro, args.repros = paths[0], paths
    outcome: Outcome = args.execute(args)
    return outcome


def _install(result: Built | Failed, repro: Repro, out: Path) -> Outcome:
    if isinstance(result, Failed):
        say(f"{shown(repro.path)}: {result.message}")
        return Outcome(result.status, data={"error": result.message})
    if not results.install(result.directory, repro, out):
        text = f"The new result is incomplete, so the complete one in {shown(out)} stays."
        return Outcome(Exit.OK, text, outcome_of(Result(Repro.open(out), 0)).data)
    data = {"out": str(out), **result.summary}
    return Outcome(Exit.OK, data.pop("text").replace(OUT_MARK, shown(out)), data)


def _run_target(client: Client, label: str, arguments: list[str]) -> Outcome:
    """Runs a command on this machine through the repro's target, which supplies its toolchain and libraries."""
    with scratch() as directory:
        summary = directory / "summary.json"
        command = client.command("run", "--show_result=0", label, "--", *arguments, f"--json-file={summary}")
        client.announce("run", label, "--", *arguments)
        status = subprocess.call(command, env=client.environment)
        if not summary.exists():
            raise ReproError(f"Bazel could not run {label}: its reason is above.")
        return Outcome(status, data=json.loads(summary.read_text()))
