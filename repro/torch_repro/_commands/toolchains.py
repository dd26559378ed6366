"""Runs repros on a toolchain: directly on this Python's own torch, or through Bazel on any other."""

from collections.abc import Callable, Sequence

from torch_repro._bazel.build import Built, Failed, build
from torch_repro._bazel.client import Client
from torch_repro._bazel.packages import label_of
from torch_repro._commands.run import run
from torch_repro._errors import ReproError, as_repro_error
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._store import schema
from torch_repro._store.repro import Repro

# The toolchain that is this Python's own torch.
INSTALLED = "installed"


def verdicts_on_toolchain(
    repros: Sequence[Repro], toolchain: str, bazel_flags: Sequence[str], say: Callable[[str], None]
) -> list[Verdict]:
    """Returns a verdict for each repro. A repro that cannot be run is `unjudged`, and does not stop the others."""
    if toolchain == INSTALLED:
        return [_judge_here(repro, say) for repro in repros]
    if not repros:
        return []
    client = Client.around(repros[0].path, bazel_flags)
    targets = [_verdict_target(repro, client) for repro in repros]
    labels = [target for target in targets if isinstance(target, str)]
    results = build(client, labels, f"--{client.workspace.rules}:toolchain={toolchain}") if labels else {}
    return [_read_verdict(results[target]) if isinstance(target, str) else target for target in targets]


def _verdict_target(repro: Repro, client: Client) -> str | Verdict:
    """Returns the label of the action that judges a repro, or an `unjudged` verdict that says why there is none."""
    try:
        label = label_of(repro.path, client.workspace)
    except ReproError as error:
        return _unjudged(str(error))
    if not label:
        return _unjudged(f"The repro has no target in the workspace {client.workspace.root}.")
    return "{}:_{}.verdict".format(*label.split(":"))


def _judge_here(repro: Repro, say: Callable[[str], None]) -> Verdict:
    say(f"Running {repro.path}.")
    try:
        return run(repro)
    except (ReproError, OSError) as error:
        return _unjudged(str(as_repro_error(error, repro.path)))


def _read_verdict(result: Built | Failed) -> Verdict:
    return (
        schema.from_plain(Verdict, result.summary) if isinstance(result, Built) else _unjudged(result.message)
    )


def _unjudged(reason: str) -> Verdict:
    return Verdict("unjudged", Observation("broken", detail=reason), reason)
