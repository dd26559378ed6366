"""Runs repros on a toolchain: on this Python's own torch, on one of Bazel's, or on a release that pip installs."""

import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from torch_repro._bazel.build import Built, Failed, build
from torch_repro._bazel.client import Client
from torch_repro._bazel.packages import label_of
from torch_repro._commands import releases
from torch_repro._commands.forms import FormVerdicts, run_each_form, runnable_forms
from torch_repro._commands.run import run
from torch_repro._errors import CannotJudge, ReproError, as_repro_error
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._store import schema
from torch_repro._store.files import scratch
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import Launch, installed_torch

# The toolchain that is this Python's own torch.
INSTALLED = "installed"


def verdicts_on_toolchain(
    repros: Sequence[Repro], toolchain: str, bazel_flags: Sequence[str], say: Callable[[str], None]
) -> list[FormVerdicts]:
    """Returns the verdicts of each repro. A repro that cannot be run is `unjudged`, and does not stop the others."""
    if toolchain == INSTALLED:
        return [_judge_here(repro, say) for repro in repros]
    if not repros:
        return []
    client = Client.around(repros[0].path, bazel_flags)
    targets = [_verdict_target(repro, client) for repro in repros]
    labels = [target for target in targets if isinstance(target, str)]
    results = build(client, labels, f"--{client.workspace.rules}:toolchain={toolchain}") if labels else {}
    return [_read_verdict(results[target]) if isinstance(target, str) else target for target in targets]


def verdict_on_release(
    repro: Repro, release: str, client: Client | None, say: Callable[[str], None]
) -> Verdict:
    """Judges a repro's smallest form with the user's libraries, but with another release of torch.

    With a `client`, that is a cached action of the repro's target, if it has one.
    """
    target = client and _verdict_target(repro, client)
    is_action = client is not None and isinstance(target, str)
    own = repro.manifest.toolchain.torch if is_action else installed_torch()
    try:
        if release != releases.public_version(own) and not releases.is_installed(release):
            say(f"Installing torch {release}.")
        packages = None if release == releases.public_version(own) else releases.install(release)
        if client and isinstance(target, str):
            flags = [f"--{client.workspace.rules}:release={packages}"] if packages else []
            built = build(client, [target], *flags, suffix=f".{release}" if packages else "")
            verdicts = _read_verdict(built[target])
            verdict = verdicts.minified or verdicts.deciding
        else:
            verdict = verdict_with_packages(repro, packages)
    except CannotJudge as error:
        return _unjudged(str(error))
    used = verdict.observation.toolchain
    if used and releases.public_version(used.torch) != release:
        return _unjudged(f"Python imported torch {used.torch} in its place.")
    return verdict


def verdict_with_packages(repro: Repro, packages: Path | None) -> Verdict:
    """Judges a repro's smallest form, with the packages in this directory ahead of this Python's own."""
    form = next(iter(runnable_forms(repro, lambda note: None).values()))
    return _judge_with_packages(form, packages) if packages else run(form)


def _judge_with_packages(repro: Repro, packages: Path) -> Verdict:
    launch = Launch(path=(str(packages), *Launch().path))
    with scratch() as directory:
        result = directory / "verdict.json"
        command = launch.command(
            "torch_repro._cli.main", "verdict", f"--json-file={result}", "--", repro.path
        )
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        data = json.loads(result.read_text()) if result.exists() else {"error": done.stderr.strip()}
    if "error" in data:
        raise CannotJudge(data["error"])
    return schema.from_plain(FormVerdicts, data).deciding


def _verdict_target(repro: Repro, client: Client) -> str | FormVerdicts:
    """Returns the label of the action that judges a repro, or an `unjudged` verdict that says why there is none."""
    try:
        label = label_of(repro.path, client.workspace)
    except ReproError as error:
        return FormVerdicts(original=_unjudged(str(error)))
    if not label:
        return FormVerdicts(
            original=_unjudged(f"The repro has no target in the workspace {client.workspace.root}.")
        )
    return "{}:_{}.verdict".format(*label.split(":"))


def _judge_here(repro: Repro, say: Callable[[str], None]) -> FormVerdicts:
    say(f"Running {repro.path}.")
    try:
        return run_each_form(repro, say)
    except (ReproError, OSError) as error:
        return FormVerdicts(original=_unjudged(str(as_repro_error(error, repro.path))))


def _read_verdict(result: Built | Failed) -> FormVerdicts:
    if isinstance(result, Failed):
        return FormVerdicts(original=_unjudged(result.message))
    return schema.from_plain(FormVerdicts, result.summary)


def _unjudged(reason: str) -> Verdict:
    return Verdict("unjudged", Observation("broken", detail=reason), reason)
