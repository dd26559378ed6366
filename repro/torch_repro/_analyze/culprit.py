"""Names the part of the compiler that a failure comes from."""

from collections.abc import Iterator
from dataclasses import replace

from torch_repro._analyze import ablations
from torch_repro._analyze.findings import Culprit
from torch_repro._analyze.runner import AblationRunner
from torch_repro._case.case import Case
from torch_repro._torch.compat import switches

_PASSES_WITHOUT = "The minified form passes without it."


def culprit_outside_inductor(runner: AblationRunner) -> Culprit | None:
    """Finds the part of the compiler that the runner's minified form fails in, unless that is inside Inductor.

    A fault in an earlier layer can often be avoided in a later one, so the layers are tried in the order they run.
    """
    backend = runner.case.state.backend
    if runner.case.stage == "dynamo":
        if _fails(runner, switches.EAGER):
            return Culprit("graph", "the graph itself", "It fails with the backend `eager` too.")
        if backend in ("inductor", switches.AUTOGRAD, switches.DECOMPOSING) and (
            found := _before_inductor(runner)
        ):
            return found
    if backend != "inductor":
        name = backend["python"] if isinstance(backend, dict) else backend
        return Culprit("backend", f"the backend {name}", "The minified form passes with the backend `eager`.")
    return None


def culprit_in_inductor(runner: AblationRunner) -> Culprit:
    return next(_in_inductor(runner))


def _with_backend(runner: AblationRunner, name: str) -> Case:
    return runner.case.with_state(backend=name, backend_context=False, mode=None, options={})


def _fails(runner: AblationRunner, backend: str) -> bool:
    return (
        runner.trial(f"The backend {backend}", case=_with_backend(runner, backend)).verdict.value
        == "reproduced"
    )


def _before_inductor(runner: AblationRunner) -> Culprit | None:
    if _fails(runner, switches.AUTOGRAD):
        evidence = (
            f"It fails with the backend `{switches.AUTOGRAD}`, which generates no code, and not with `eager`."
        )
        return Culprit("aot_autograd", f"AOTAutograd{_raised_in(runner)}", evidence)
    if not _fails(runner, switches.DECOMPOSING):
        return None
    evidence = f"It fails with the backend `{switches.DECOMPOSING}`, and not with `{switches.AUTOGRAD}`."
    decomposing = replace(runner, case=_with_backend(runner, switches.DECOMPOSING), tried={})
    switch = next(ablations.fallbacks(decomposing, "decomposition"), None)
    runner.tried.update(
        {f"{title}, under {switches.DECOMPOSING}": value for title, value in decomposing.tried.items()}
    )
    if switch:
        return Culprit(
            "decomposition", f"the decomposition of {switch.part}", f"{evidence} {_PASSES_WITHOUT}"
        )
    return Culprit("partitioner", "AOTAutograd's decompositions or partitioner", evidence)


def _in_inductor(runner: AblationRunner) -> Iterator[Culprit]:
    """Yields the parts of Inductor that may be at fault, the likeliest first. There is always at least one.

    A fallback to eager hides the faults of every later layer, so fallbacks are tried after those layers' switches.
    """
    for (layer, name), raised in runner.trial().parts.items():
        if raised and layer == "lowering":
            yield Culprit("lowering", f"the lowering of {name}", "The error is raised inside it.")
    for search in (ablations.patterns, ablations.passes, ablations.knobs):
        yield from (Culprit(switch.layer, switch.part, _PASSES_WITHOUT) for switch in search(runner))
    for layer, searched in (
        ("lowering", "lowering"),
        ("decomposition", "decomposition"),
        ("lowering", "view"),
    ):
        if ops := [switch.part for switch in ablations.fallbacks(runner, searched)]:
            which = "it" if len(ops) == 1 else "any one of them"
            evidence = f"The minified form passes when eager's kernel runs {which}."
            yield Culprit(layer, f"the {layer} of {' with '.join(ops)}", evidence)
    yield from (
        Culprit(switch.layer, switch.part, _PASSES_WITHOUT) for switch in ablations.own_settings(runner)
    )
    no_switch = "No single switch makes the minified form pass."
    if runner.case.stage == "aoti":
        yield Culprit("aoti", f"AOTInductor{_raised_in(runner)}", no_switch)
    if frames := runner.expected.signature.frames:
        yield Culprit("frame", frames[0], f"The error is raised there. {no_switch}")
    yield Culprit("inductor", "inductor", no_switch)


def _raised_in(runner: AblationRunner) -> str:
    frames = runner.expected.signature.frames
    return f", in {frames[0]}" if frames else ""
