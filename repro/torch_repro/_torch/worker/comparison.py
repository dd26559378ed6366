"""Compiles a case, runs it twice, and compares the results with eager's."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from torch_repro._failures.phases import EAGER
from torch_repro._store.manifest import KindName
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import settings
from torch_repro._torch.errors.machine import machine_fault
from torch_repro._torch.worker import accuracy
from torch_repro._torch.worker.accuracy import Difference
from torch_repro._torch.worker.effects import Effect, Effects
from torch_repro._torch.worker.reference_runs import ReferenceRuns, with_real_checkpoints
from torch_repro._torch.worker.spilled import Spilled
from torch_repro._torch.worker.stages import Compilation
from torch_repro._torch.worker.tracker import tracker


class CompiledCodeRaised(Exception):
    """Wraps an error from compiling the graph or from calling the result. Any other error is our own."""


class NoReference(Exception):
    """Wraps an error that eager raised, which leaves nothing to compare the compiled results with."""


@contextlib.contextmanager
def compiler_at_work() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CompiledCodeRaised from error


def compare(
    loaded: Loaded, references: ReferenceRuns, strict: bool
) -> tuple[KindName, dict[Effect, Difference]] | None:
    """Compiles and runs the case. Returns the failure's kind and each wrong effect, or None if all are right."""
    with settings.settings(settings.EAGER_RANDOM if references.is_random else {}), compiler_at_work():
        compilation = Compilation(loaded)
        first = Spilled(compilation.run(), references.eager)
        second = Spilled(compilation.run(), first)
    if differing := _nondeterministic(first, second, references):
        return "nondeterminism", differing
    del second
    wrong = accuracy.wrong_effects(first, references, strict=strict)
    if any(effect.what != "output" for effect in wrong) and (case := with_real_checkpoints(loaded.case)):
        wrong = _wrong_when_recomputing(first, wrong, Loaded(case, loaded.blobs), strict)
    return ("accuracy", wrong) if wrong else None


def _wrong_when_recomputing(
    compiled: Effects, wrong: dict[Effect, Difference], loaded: Loaded, strict: bool
) -> dict[Effect, Difference]:
    """Returns the effects of `wrong` that are still wrong when eager really recomputes its checkpoints.

    A checkpoint that writes to what it reads recomputes other values in eager too, or is refused there. So
    gradients and written tensors are right if they match either that run, or one that runs the body once.
    """
    outputs = {effect: difference for effect, difference in wrong.items() if effect.what == "output"}
    with tracker.during(EAGER):
        try:
            references = ReferenceRuns(loaded)
        except Exception as error:
            if machine_fault(error):
                raise
            if not outputs:
                raise NoReference from error
            return outputs
    others = {effect: compiled[effect] for effect in wrong if effect not in outputs and effect in compiled}
    still = accuracy.wrong_effects(others, references, strict=strict, whole=False)
    return {effect: item for effect, item in wrong.items() if effect not in others or effect in still}


def _nondeterministic(first: Effects, second: Effects, references: ReferenceRuns) -> dict[Effect, Difference]:
    """Returns the effects that are nondeterministic between two compiled runs.

    Two runs may differ by rounding, as they do with atomic adds. A difference counts if one of the runs is wrong,
    or if eager's own runs differ as much. The second test is needed because an operation that is nondeterministic
    in eager also moves the perturbed runs, which then excuse it.
    """
    gaps = {key: accuracy.compare(second[key], first[key]) for key in first if key in second}
    differing = {key: difference for key, difference in gaps.items() if difference}
    found = {key: item for key, item in differing.items() if references.is_flaky(key, item.gap)}
    for run in (first, second):
        for key in differing:
            found |= accuracy.wrong_effects({key: run[key]}, references, whole=False)
    return {key: replace(item, text="differs between two compiled runs") for key, item in found.items()}
