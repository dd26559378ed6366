"""Names the part of the compiler that a failure comes from."""

from collections.abc import Iterator
from dataclasses import replace

from torch_repro._analyze import ablations
from torch_repro._analyze.findings import Culprit
from torch_repro._analyze.runner import AblationRunner
from torch_repro._case.case import Case
from torch_repro._torch.compat import switches

_CURED = "The minified form passes without it."


def culprit_of(runner: AblationRunner) -> Culprit:
    """An earlier layer's fault can often be dodged in a later one, so the layers are asked in order."""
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
    inner = replace(runner, case=_with_backend(runner, switches.DECOMPOSING), tried={})
    switch = next(ablations.fallbacks(inner, "decomposition"), None)
    runner.tried.update(
        {f"{title}, under {switches.DECOMPOSING}": seen for title, seen in inner.tried.items()}
    )
    if switch:
        return Culprit("decomposition", f"the decomposition of {switch.part}", f"{evidence} {_CURED}")
    return Culprit("partitioner", "AOTAutograd's decompositions or partitioner", evidence)


def _in_inductor(runner: AblationRunner) -> Iterator[Culprit]:
    """The likeliest first. A fallback hides every later layer's fault, so it comes after their switches."""
    for (layer, name), raised in runner.trial().parts.items():
        if raised and layer == "lowering":
            yield Culprit("lowering", f"the lowering of {name}", "The error is raised inside it.")
    for search in (ablations.patterns, ablations.passes, ablations.knobs):
        yield from (Culprit(switch.layer, switch.part, _CURED) for switch in search(runner))
    for layer, searched in (
        ("lowering", "lowering"),
        ("decomposition", "decomposition"),
        ("lowering", "view"),
    ):
        if ops := [switch.part for switch in ablations.fallbacks(runner, searched)]:
            which = "it" if len(ops) == 1 else "any one of them"
            evidence = f"The minified form passes when eager's kernel runs {which}."
            yield Culprit(layer, f"the {layer} of {' with '.join(ops)}", evidence)
    yield from (Culprit(switch.layer, switch.part, _CURED) for switch in ablations.own_settings(runner))
    nothing = "No single switch makes the minified form pass."
    if runner.case.stage == "aoti":
        yield Culprit("aoti", f"AOTInductor{_raised_in(runner)}", nothing)
    if frames := runner.expected.signature.frames:
        yield Culprit("frame", frames[0], f"The error is raised there. {nothing}")
    yield Culprit("inductor", "inductor", nothing)


def _raised_in(runner: AblationRunner) -> str:
    return "".join(f", in {frame}" for frame in runner.expected.signature.frames[:1])
