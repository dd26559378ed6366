"""The eager runs of a case that tell rounding from a wrong result. All but the first are made on demand."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, dotted_names
from torch_repro._case.graph import Function, Node, Ref, Var
from torch_repro._failures.phases import EAGER
from torch_repro._torch.case.load import Loaded, Transform
from torch_repro._torch.compat import collisions, gpu, spelling
from torch_repro._torch.errors import machine
from torch_repro._torch.worker import state
from torch_repro._torch.worker.accuracy import compare, identical
from torch_repro._torch.worker.effects import Effect, Effects, run_eager
from torch_repro._torch.worker.spilled import Spilled
from torch_repro._torch.worker.tracker import tracker

_WIDER = {"float32": "float64", "float16": "float64", "bfloat16": "float64", "complex64": "complex128"}
_CASTS = {".float": "float32", ".half": "float16", ".bfloat16": "bfloat16"}
UNINITIALIZED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_PERTURBATION_PAIRS = 3
# In units of the last place: well above what another order of summing does, and far below a bug.
_PERTURBATION_ULPS = 16
_FLAKY_SHARE = 1e-3


class ReferenceRuns:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        state.seed(loaded)
        before = state.generator_states()
        self.eager = Spilled(run_eager(loaded))
        self._generators = state.generator_states()
        self.is_random = any(one != other for one, other in zip(before, self._generators, strict=False))
        self._draws_on_gpu = state.draws_on_gpu(before, self._generators)

    @functools.cached_property
    def coarsest_step(self) -> float:
        return _coarsest_step(self._loaded.case)

    @functools.cached_property
    def exact(self) -> Effects:
        """The effects of a float64 run. Empty if the graph cannot run in float64, or draws other random numbers."""
        if self._draws_on_gpu:
            return {}
        found = self._run(in_float64(self._with_filling(0)), widen)
        return found if state.generator_states() == self._generators else {}

    @functools.cached_property
    def perturbed_runs(self) -> list[Effects]:
        """Runs whose inputs are moved by a rounding error, each way. They show how far rounding moves a result."""
        return [self._run(self._with_filling(0), perturb) for perturb in perturbations(self._loaded.case)]

    @functools.cached_property
    def undefined_value_runs(self) -> list[Effects]:
        """Two runs that differ where torch defines no result, or no runs if it defines every result.

        It defines none for uninitialized memory, or for an element that an indexed write gives several values.
        Wherever the two runs differ, any result is right.
        """
        ops = {node.op for function in self._loaded.case.functions for node in function.nodes}
        uninitialized, perturber = not ops.isdisjoint(UNINITIALIZED), collisions.CollisionPerturber()  # type: ignore[no-untyped-call]
        indexed = any(op.rstrip("_") in collisions.INDEXED_WRITES for op in ops)
        if not (uninitialized or indexed):
            return []
        with perturber if indexed else contextlib.nullcontext():
            other = self._run(self._with_filling(1))
        return [self._run(self._with_filling(0)), other] if uninitialized or perturber.collided else []

    def is_flaky(self, key: Effect, gap: float) -> bool:
        """Says whether two eager runs differ by something like `gap`, even in float64, where rounding would not."""
        values = [run[key] for run in self.undefined_value_runs if key in run]
        if len(values) == 2 and not identical(*values):
            return False
        first, second = (self.exact, self._exact_again) if self.exact else (self.eager, self._eager_again)
        difference = key in first and key in second and compare(second[key], first[key])
        return bool(difference and difference.gap >= gap * _FLAKY_SHARE)

    @functools.cached_property
    def _exact_again(self) -> Effects:
        return self._run(in_float64(self._with_filling(0)), widen)

    @functools.cached_property
    def _eager_again(self) -> Effects:
        return {} if self.undefined_value_runs else self._run(self._loaded.case)

    def _with_filling(self, value: int) -> Case:
        case = self._loaded.case
        return _each_function(case, functools.partial(_filled, case, value))

    def _run(self, case: Case, transform: Transform | None = None) -> Effects:
        with tracker.during(EAGER), machine.tolerating_errors():
            untouched = self._untouched
            effects = run_eager(Loaded(case, self._loaded.blobs), transform)
            return Spilled({key: value for key, value in effects.items() if key not in untouched})
        return {}

    @functools.cached_property
    def _untouched(self) -> set[Effect]:
        """The inputs that the graph only reads. Later runs drop them: they are large, and have no rounding error."""
        given = self._loaded.inputs()
        inputs = (key for key in self.eager if key.what == "input")
        return {key for key in inputs if identical(self.eager[key], given[key.name])}


def perturbations(case: Case) -> list[Transform]:
    size = _coarsest_step(case)
    return [
        functools.partial(_perturb, seed, sign * size)
        for seed in range(_PERTURBATION_PAIRS)
        for sign in (1, -1)
    ]


def in_float64(case: Case) -> Case:
    """Returns the case with its casts and dtypes widened to float64. Its inputs must go through `widen`."""

    def leaf(item: Any) -> Any:
        wider = isinstance(item, Ref) and _WIDER.get(item.path.removeprefix("torch."))
        return Ref(f"torch.{wider}") if wider else item

    def node(item: Node) -> Node:
        # Autocast leaves float64 alone, and refuses it as its own dtype.
        if "autocast" in item.target:
            return item
        return replace(item.map(leaf), target=".double" if item.target in _CASTS else item.target)

    widened = _each_function(case, lambda function: replace(function, nodes=tuple(map(node, function.nodes))))
    return widened.with_state(autocast={}, default_dtype="float64")


def with_real_checkpoints(case: Case) -> Case | None:
    """Returns the case with `torch.utils.checkpoint` as eager runs it, or None if nothing would be recomputed."""

    def node(item: Node) -> Node:
        if item.op not in spelling.CHECKPOINTS:
            return item
        return replace(item, target="torch.utils.checkpoint.checkpoint", kwargs={"use_reentrant": False})

    real = _each_function(case, lambda function: replace(function, nodes=tuple(map(node, function.nodes))))
    return real if case.state.backward and real.functions != case.functions else None


def widen(name: str, flat: torch.Tensor) -> torch.Tensor:
    wider = _WIDER.get(str(flat.dtype).removeprefix("torch."))
    return flat.to(getattr(torch, wider)) if wider else flat


def _each_function(case: Case, change: Callable[[Function], Function]) -> Case:
    return functools.reduce(Case.with_function, map(change, case.functions), case)


def _coarsest_step(case: Case) -> float:
    """Returns the relative rounding error of the narrowest 16-bit type that the graph computes in, or zero."""
    casts = (_CASTS.get(node.target, "") for function in case.functions for node in function.nodes)
    named = {*casts, *case.state.autocast.values(), *(tensor.dtype for tensor in case.tensors.values())}
    named |= {name.removeprefix("torch.") for name in dotted_names(case)}
    if any("autocast" in name for name in named):
        named.add("bfloat16")
    ops = {node.op for function in case.functions for node in function.nodes}
    if (
        gpu.may_use_tf32(case.state, ops)
        if case.device != "cpu"
        else case.state.flags.get("matmul_precision")
    ):
        # TF32 has the precision of float16.
        named.add("float16")
    return max(
        (torch.finfo(getattr(torch, name)).eps / 2 for name in named & {"float16", "bfloat16"}), default=0.0
    )


def _perturb(seed: int, step: float, name: str, flat: torch.Tensor) -> torch.Tensor:
    if flat.dtype.itemsize == 1 or not (flat.is_floating_point() or flat.is_complex()):
        return flat
    unit = torch.finfo(flat.dtype).eps * (1 if flat.dtype.itemsize == 2 else _PERTURBATION_ULPS)
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()) + seed)
    noise = (torch.rand(flat.shape, generator=generator) * 2 - 1).to(flat.device)
    perturbed = (flat + flat * (noise * torch.tensor(max(unit, abs(step))).copysign(torch.tensor(step)))).to(
        flat.dtype
    )
    # A whole number is exact, and perturbing it would excuse any wrong floor, cast or comparison.
    return perturbed if flat.is_complex() else torch.where(flat == flat.round(), flat, perturbed)


def _filled(case: Case, value: int, function: Function) -> Function:
    namer, nodes = Namer.beside(case), []
    for node in function.nodes:
        nodes.append(node)
        if node.op in UNINITIALIZED:
            nodes.append(Node(data := namer("data"), "getattr", (Var(node.name), "data")))
            nodes.append(Node(namer("fill"), ".fill_", (Var(data), value)))
    return replace(function, nodes=tuple(nodes))
