"""Runs a graph compiled, eagerly and in fp64, each twice, and compares them value by value.

The eager and fp64 runs *follow* the compiled one: after each operation they go on with its value. So each
operation is judged on the operands that the compiled code really had, and no error is inherited.
"""

import functools
import math
import zlib
from collections.abc import Iterator, Sequence

import torch

from torch_repro._analyze.findings import Divergence, NondeterministicOp, Place, Sample, ValueComparison
from torch_repro._analyze.points import Point, points_of, producer_of, unobserved
from torch_repro._analyze.tasks import WrongEffect
from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.messages import error_line
from torch_repro._torch.case.load import Loaded, Transform
from torch_repro._torch.compat import process, settings, tensors
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import accuracy, reference_runs, state
from torch_repro._torch.worker.accuracy import Difference
from torch_repro._torch.worker.analysis.compiled_values import CompiledValues
from torch_repro._torch.worker.analysis.eager_values import ValueStore, Visit, watch
from torch_repro._torch.worker.comparison import CompiledCodeRaised, compiler_at_work
from torch_repro._torch.worker.effects import EagerError
from torch_repro._torch.worker.stages import Compilation
from torch_repro._torch.worker.tracer import trace
from torch_repro._words import percentage

_MOST_DIVERGENCES = 16
# The float64 temporaries of a chunk fit in the processor's cache.
_CHUNK = 1 << 16
# Beyond this size one pair of perturbed runs is a good sample, and more would only take memory.
_SMALL_BYTES = 4 << 20


def compare_values(serialized: SerializedCase, minified_cases: Sequence[Case]) -> ValueComparison | str:
    loaded = state.load(serialized)
    with state.configured(loaded):
        try:
            return _Comparison(loaded, minified_cases).comparison()
        except (CompiledCodeRaised, EagerError) as error:
            if machine.machine_fault(error):
                raise
            return error_line(error.__cause__ or error)


def first_wrong_effect(serialized: SerializedCase) -> WrongEffect | None:
    loaded, wrong = state.load(serialized), {}
    with state.configured(loaded), machine.tolerating_errors():
        references = reference_runs.ReferenceRuns(loaded)
        with settings.settings(settings.EAGER_RANDOM if references.is_random else {}):
            wrong = accuracy.wrong_effects(Compilation(loaded).run(), references)
    process.reset_compiler()
    for effect, difference in wrong.items():
        return WrongEffect(effect.name, effect.what == "gradient", difference.text, difference.relative)
    return None


class _Comparison:
    def __init__(self, loaded: Loaded, minified_cases: Sequence[Case]) -> None:
        self._case, self._blobs, self._values = loaded.case, loaded.blobs, ValueStore(loaded.blobs)
        self._trace = trace(loaded)
        state.seed(loaded)
        self._seeded = state.generator_states()
        self._nodes = {node.name: node for node in self._case.graph.nodes}
        blank = (name for name, node in self._nodes.items() if node.op in reference_runs.UNINITIALIZED)
        undefined = {memory for name in blank for memory in self._trace.memories(name)}
        self._points = points_of(self._case, self._trace, minified_cases, undefined)
        # The minified cases tell which values must not become outputs, since that would hide the bug.
        self._hidden = unobserved(self._case, minified_cases)
        self._wide: Case | None = reference_runs.in_float64(self._case)
        self._nondeterministic: dict[Point, dict[str, str]] = {}
        self._unrepeatable: set[Point] = set()
        self._suspects: dict[Point, Difference] = {}

    def comparison(self) -> ValueComparison:
        self._run_compiled()
        self._follow()
        self._clear_rounding_suspects()
        samples = self._run_independently()
        return ValueComparison(
            tuple(map(self._divergence, self._suspects)),
            tuple(
                NondeterministicOp(self._place(point.node), tuple(sorted(runs)), next(iter(runs.values())))
                for point in self._points
                if (runs := self._nondeterministic.get(point))
            ),
            tuple(samples),
            "fp64" if self._wide else "eager",
        )

    def _run_compiled(self) -> None:
        changes = {}

        def again(point: Point, value: torch.Tensor) -> None:
            if change := self._change(point, value, self._values["compiled", point]):
                changes[point] = change

        with settings.settings(settings.EAGER_RANDOM if self._trace.is_random else {}), compiler_at_work():
            compiled = CompiledValues(self._case, self._blobs, self._points)
            compiled.run(functools.partial(self._keep, "compiled"))
            compiled.run(again)
        process.reset_compiler()
        # A node that only reads a nondeterministic value differs too, and is not to blame.
        tainted = {point.node for point in changes}
        written: set[int] = set()
        inherits = set()
        for name, node in self._nodes.items():
            if any(other in tainted or self._trace.memories(other) & written for other in node.operands):
                inherits.add(name)
                tainted.add(name)
            written.update(self._trace.writes.get(name, ()) if name in tainted else ())
        for point, change in changes.items():
            if point.node not in inherits:
                self._nondeterministic.setdefault(point, {})["compiled"] = change

    def _change(self, point: Point, second: torch.Tensor, first: torch.Tensor) -> str:
        """Describes how two runs of one kind differ, or returns "" if they are identical.

        If they differ beyond rounding, the point is marked unrepeatable, since no verdict on its value would hold.
        """
        if accuracy.identical(second, first):
            return ""
        if not (difference := accuracy.compare(second, first)):
            return "two runs differ by rounding"
        self._unrepeatable.add(point)
        size = f" by {percentage(difference.relative)}" if math.isfinite(difference.relative) else ""
        return f"two runs differ{size}"

    def _following(self, case: Case, look: Visit, transform: Transform | None = None) -> list[bytes]:
        """Runs `case` in eager, going on from each point with the compiled value, or with what `look` returns."""

        def visit(point: Point, value: torch.Tensor) -> torch.Tensor:
            other = look(point, value)
            return self._values["compiled", point] if other is None else other

        return watch(case, self._blobs, self._points, visit, transform)

    def _follow(self) -> None:
        def again(point: Point, value: torch.Tensor) -> None:
            if change := self._change(point, value, self._values["local", point]):
                self._nondeterministic.setdefault(point, {})["eager"] = change

        generators = self._following(self._case, functools.partial(self._keep, "local"))
        self._following(self._case, again)
        # A graph may not run in fp64, or may then draw other random numbers.
        with machine.tolerating_errors():
            if not state.draws_on_gpu(self._seeded, generators) and self._follow_in_fp64() == generators:
                return
        self._wide, self._suspects = None, {}
        for point in self._points:
            self._judge(point, None)

    def _follow_in_fp64(self) -> list[bytes]:
        assert self._wide
        sums = {}

        def first(point: Point, value: torch.Tensor) -> None:
            sums[point] = _checksum(value)
            self._judge(point, value)

        def again(point: Point, value: torch.Tensor) -> None:
            if _checksum(value) != sums[point]:
                self._nondeterministic.setdefault(point, {})["fp64"] = "two runs differ"

        self._following(self._wide, first, reference_runs.widen)
        return self._following(self._wide, again, reference_runs.widen)

    def _keep(self, run: object, point: Point, value: torch.Tensor) -> None:
        self._values[run, point] = value

    def _judge(self, point: Point, exact: torch.Tensor | None) -> None:
        agreed = self._values.same(("compiled", point), ("local", point))
        if agreed or point in self._unrepeatable or len(self._suspects) >= 2 * _MOST_DIVERGENCES:
            return
        if difference := self._compare(point, "local", exact):
            self._suspects[point] = difference
            if exact is not None:
                self._values["exact", point] = exact

    def _compare(
        self, point: Point, run: str, exact: torch.Tensor | None, perturbed_count: int = 0
    ) -> Difference | None:
        def perturbed_runs() -> Iterator[torch.Tensor]:
            return (
                self._values[index, point]
                for index in range(perturbed_count)
                if (index, point) in self._values
            )

        compiled, eager = self._values["compiled", point], self._values[run, point]
        return accuracy.compare(compiled, eager, lambda: exact, perturbed_runs, lambda: 1.0)

    def _clear_rounding_suspects(self) -> None:
        """Clears each suspect whose value moves as far when its operands are perturbed by a rounding error."""
        if not self._suspects:
            return
        perturbations = reference_runs.perturbations(self._case)
        if not any(point.nbytes < _SMALL_BYTES for point in self._suspects):
            perturbations = perturbations[:2]

        def look(index: int, point: Point, value: torch.Tensor) -> torch.Tensor:
            if point in self._suspects:
                self._values[index, point] = value
            return perturbations[index](point.node, self._values["compiled", point])

        for index, perturb in enumerate(perturbations):
            with machine.tolerating_errors():
                self._following(self._case, functools.partial(look, index), perturb)
        for point in list(self._suspects):
            exact = self._values["exact", point] if self._wide else None
            if not self._compare(point, "local", exact, len(perturbations)):
                del self._suspects[point]

    def _run_independently(self) -> list[Sample]:
        """Measures each value's accumulated error, in runs that do not follow the compiled one.

        A suspect is kept only if it is wrong by that measure too.
        """
        samples = []

        def measure(point: Point, exact: torch.Tensor | None) -> None:
            eager = self._values["eager", point]
            truth = eager if exact is None else exact
            errors = _error(self._values["compiled", point], truth), _error(eager, truth)
            samples.append(Sample(self._place(point.node), *errors))
            if point in self._suspects and not self._compare(point, "eager", exact):
                del self._suspects[point]

        watch(self._case, self._blobs, self._points, functools.partial(self._keep, "eager"))
        if self._wide:
            watch(self._wide, self._blobs, self._points, measure, reference_runs.widen)
        else:
            for point in self._points:
                measure(point, None)
        self._suspects = dict(list(self._suspects.items())[:_MOST_DIVERGENCES])
        return samples

    def _place(self, name: str) -> Place:
        return Place.of(producer_of(self._nodes, name, self._trace))

    def _divergence(self, point: Point) -> Divergence:
        spanned, pending = set(), list(self._nodes[point.node].operands)
        while pending:
            if (name := pending.pop()) in self._hidden and name not in spanned:
                spanned.add(name)
                pending += self._nodes[name].operands
        place, difference = self._place(point.node), self._suspects[point]
        through = dict.fromkeys(self._place(name) for name in self._nodes if name in spanned)
        what = "its result" if point.holder == point.node else f"`{point.holder}`, which it writes to,"
        return Divergence(
            place,
            tuple(other for other in through if other != place),
            f"{what} {difference.text}",
            difference.relative if math.isfinite(difference.relative) else None,
            observed=True,
        )


def _checksum(value: torch.Tensor) -> int:
    storage = value.to("cpu", memory_format=torch.contiguous_format, copy=True).untyped_storage()
    return zlib.crc32(tensors.memory(storage, 0, storage.nbytes()))


def _error(value: torch.Tensor, truth: torch.Tensor) -> float:
    """Returns the RMS of the difference over the RMS of `truth`. It works in chunks, to spare memory."""
    if value.shape != truth.shape:
        return math.inf
    wide = torch.complex128 if value.is_complex() or truth.is_complex() else torch.float64
    gap = size = 0.0
    for got, want in zip(value.flatten().split(_CHUNK), truth.flatten().split(_CHUNK), strict=True):
        narrow, got, want = got.dtype, got.to(wide), want.to(wide)
        if not math.isfinite(distance := float(torch.dist(got, want))):
            # What overflows the narrow type is no error of the compiler's.
            agreed = ~got.isfinite() & ((got == want.to(narrow).to(wide)) | (want != want) & (got != got))
            got, want = got.masked_fill(agreed, 0), want.masked_fill(agreed, 0)
            distance = float(torch.dist(got, want))
        gap = math.hypot(gap, distance)
        size = math.hypot(size, float(torch.linalg.vector_norm(want)))
    if not size:
        return math.inf if gap else 0.0
    return math.inf if math.isnan(gap / size) else gap / size
