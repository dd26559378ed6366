"""`bazel run //repro:COMMAND`. A command that runs a repro goes through that repro's own targets."""

import argparse
import functools
import json
import os
import subprocess
from pathlib import Path

from torch_repro._cli.main import main as cli
from torch_repro._cli.terminal import Outcome, progress, shown
from torch_repro._commands.bazel import packages, results, surroundings
from torch_repro._commands.bazel.build import Built, Failed, build
from torch_repro._commands.bazel.client import Client
from torch_repro._commands.destination import DEFAULT_OUT, destination_for
from torch_repro._errors import Exit, ReproError
from torch_repro._store.files import scratch
from torch_repro._store.repro import Repro

# Stands for the result's directory in what an action has to say.
OUT_MARK = "<out>"

_FLAG = "--bazel-flag="
_ON_A_REPRO = ("analyze", "export", "gate", "minify", "run")


def main(argv: list[str], *, any_torch: bool) -> int:
    root = os.environ.get("BUILD_WORKSPACE_DIRECTORY")
    if not root or not argv or argv[0] not in _ON_A_REPRO:
        return cli(argv)
    flags = [word.removeprefix(_FLAG) for word in argv if word.startswith(_FLAG)]
    argv = [word for word in argv if not word.startswith(_FLAG)]
    return cli(argv, functools.partial(_execute, argv, Path(root), flags, any_torch))


def _execute(
    argv: list[str], root: Path, flags: list[str], any_torch: bool, args: argparse.Namespace
) -> Outcome:
    client, verb = Client.around(root, flags), argv[0]
    named: list[Path] = args.repros if "repros" in args else [args.repro]
    paths = packages.directories(list(map(str, named)), client.workspace)
    repros = [Repro.open(path) for path in paths] if named else _unminified(client)
    out = getattr(args, "out", None)
    if len(repros) > 1 and (out or verb != "minify"):
        raise ReproError(f"{'--out' if out else verb} is for one repro, and there are {len(repros)}.")
    if not repros:
        text = f"There is no repro to {verb} there." if named else "No repro here lacks a fresh minified/."
        return Outcome(Exit.OK, text, {"repros": []})
    labels = [packages.label_of(repro.path, client.workspace) for repro in repros]
    if not all(labels):
        return _without_targets(repros, any_torch, args)
    targets = dict(zip(map(str, labels), repros, strict=True))
    options = _options(argv[1:], named)
    if verb in DEFAULT_OUT and not options:
        places = {label: destination_for(verb, repro, out) for label, repro in targets.items()}
        built = build(client, [f"{label}.{verb}" for label in targets])
        outcomes = [
            _install(built[f"{label}.{verb}"], repro, places[label]) for label, repro in targets.items()
        ]
    else:
        options += [f"--out={out.absolute()}"] if out else []
        outcomes = [_run_target(client, label, [verb, *options]) for label in targets]
    if len(named) == len(outcomes) == 1:
        return outcomes[0]
    text = "\n\n".join(outcome.text for outcome in outcomes if outcome.text)
    rows = [{"repro": shown(repro.path), **done.data} for repro, done in zip(repros, outcomes, strict=True)]
    return Outcome(max(outcome.status for outcome in outcomes), text, {"repros": rows})


def _unminified(client: Client) -> list[Repro]:
    repros = map(Repro.open, packages.repros_below(client.workspace.root, client.workspace))
    return [repro for repro in repros if repro.awaits_minifying()]


def _options(words: list[str], named: list[Path]) -> list[str]:
    """The arguments that change the result or are about this machine, and so rule out a cached action."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--json-file")
    parser.add_argument("--out")
    return [word for word in parser.parse_known_args(words)[1] if Path(word) not in named]


def _without_targets(repros: list[Repro], any_torch: bool, args: argparse.Namespace) -> Outcome:
    found = surroundings.installed_torch()
    for repro in repros:
        if not any_torch and repro.manifest.toolchain.torch != found:
            raise ReproError(
                f"{repro.path} was captured with torch {repro.manifest.toolchain.torch}, and this is {found}: "
                "move it into the workspace, or choose with --@rules_repro//repro:toolchain=NAME."
            )
    args.repro, args.repros = repros[0].path, [repro.path for repro in repros]
    outcome: Outcome = args.execute(args)
    return outcome


def _install(result: Built | Failed, repro: Repro, out: Path) -> Outcome:
    if isinstance(result, Failed):
        progress(f"{shown(repro.path)}: {result.message}")
        return Outcome(result.status, data={"error": result.message})
    results.install(result.directory, repro, out)
    data = {"out": str(out), **result.summary}
    return Outcome(Exit.OK, data.pop("text").replace(OUT_MARK, shown(out)), data)


def _run_target(client: Client, label: str, arguments: list[str]) -> Outcome:
    """On this machine, with the repro's toolchain and libraries."""
    with scratch() as directory:
        summary = directory / "summary.json"
        command = client.command("run", "--show_result=0", label, "--", *arguments, f"--json-file={summary}")
        status = subprocess.call(command, env=client.environment)
        if not summary.exists():
            raise ReproError(f"Bazel could not run {label}: its reason is above.")
        return Outcome(status, data=json.loads(summary.read_text()))
