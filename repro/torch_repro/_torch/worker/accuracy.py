"""Decides whether a result is wrong, by a rule that does not depend on its scale. See docs/accuracy.md."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from torch_repro._torch.compat import tensors
from torch_repro._torch.worker.effects import Effect, Effects
from torch_repro._words import percentage

# The compiled result's error may be this many times that of eager, or that of a perturbed run.
_ERROR_FACTOR = 4
_PERTURBED_FACTOR = 2
# The error of a few elements is a poor sample, and one element is further out than the mean.
_FEW_ELEMENTS, _FEW_FACTOR = 64, 4
_PEAK_FACTOR = 4
# For a result that is all rounding error, such as the gradient of a bias before a normalization.
_CANCELLED_FACTOR = 64
_SLACK_ULPS, _NARROW_SLACK_ULPS = 64, 2
# A chunk's float64 temporaries fit in the processor's cache, and malloc reuses their memory.
_CHUNK = 1 << 16


class ReferenceResults(Protocol):
    @property
    def eager(self) -> Effects: ...
    @property
    def exact(self) -> Effects: ...
    @property
    def perturbed_runs(self) -> Sequence[Effects]: ...
    @property
    def undefined_value_runs(self) -> list[Effects]: ...
    @property
    def coarsest_step(self) -> float: ...


@dataclass(frozen=True)
class Difference:
    """How a value differs from its reference. `text` continues a sentence that starts with the value's name.

    `gap` is the largest finite difference, and `relative` is the RMS of the error over the RMS of the result.
    """

    text: str
    gap: float = 0.0
    relative: float = math.inf


def wrong_effects(
    compiled: Effects, references: ReferenceResults, *, strict: bool = False, whole: bool = True
) -> dict[Effect, Difference]:
    """Returns each compiled effect that is wrong. With `whole`, so is one of eager's that `compiled` lacks."""
    found = {}
    for key, value in compiled.items():
        if key not in references.eager:
            found[key] = Difference("is not returned by eager")
        elif difference := _judge(key, value, references, strict):
            found[key] = difference
    if whole:
        found |= {key: Difference("is missing") for key in references.eager if key not in compiled}
    return found


def _judge(key: Effect, value: Any, references: ReferenceResults, strict: bool) -> Difference | None:
    eager = references.eager[key]
    if identical(value, eager):
        return None
    if len(references.undefined_value_runs) == 2 and all(
        key in run for run in references.undefined_value_runs
    ):
        eager, other = (run[key] for run in references.undefined_value_runs)
        value = _where_defined(value, eager, other)

    def perturbed_runs() -> Iterable[Any]:
        return (run[key] for run in references.perturbed_runs if key in run)

    def scale() -> float:
        others = (_plain(item) for item in references.eager.values() if isinstance(item, torch.Tensor))
        return max((_magnitude(item) for item in others if item.is_floating_point()), default=0.0)

    def exact() -> Any:
        return references.exact.get(key)

    return compare(value, eager, exact, perturbed_runs, scale, strict=strict, step=references.coarsest_step)


def identical(one: Any, other: Any) -> bool:
    if not (isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)):
        return type(one) is type(other) and (one == other or (one != one and other != other))
    if one is other:
        return True
    if (one.shape, one.dtype, one.device) != (other.shape, other.dtype, other.device):
        return False
    one, other = _plain(one), _plain(other)
    if one.shape != other.shape:
        return False
    return torch.equal(one, other) or all(_equal(*pair).all() for pair in _chunks(one, other))


def compare(
    value: Any,
    eager: Any,
    exact: Callable[[], Any] = lambda: None,
    perturbed_runs: Callable[[], Iterable[Any]] = lambda: (),
    scale: Callable[[], float] = lambda: 0.0,
    *,
    strict: bool = False,
    step: float = 0.0,
) -> Difference | None:
    """Returns how `value` differs from `eager`, or None if rounding explains the difference.

    The callables are called only when needed. `exact` returns the float64 result or None, `perturbed_runs` the
    results for slightly perturbed inputs, and `scale` the magnitude of the graph's other values. `step` is the
    relative rounding error of the narrowest type that the graph computes in.
    """
    if identical(value, eager):
        return None
    if type(value) is float and type(eager) is float:
        value, eager = torch.tensor(value), torch.tensor(eager)
    if not (isinstance(value, torch.Tensor) and isinstance(eager, torch.Tensor)):
        unequal = type(value) is not type(eager) or isinstance(value, int | str)
        return (
            Difference(f"is {_brief(value)} when compiled, and {_brief(eager)} in eager") if unequal else None
        )
    for attribute in ("shape", "dtype", "device"):
        if getattr(value, attribute) != getattr(eager, attribute):
            return Difference(
                f"has {attribute} {getattr(value, attribute)} when compiled, and {getattr(eager, attribute)} in eager"
            )
    eps = torch.finfo(eager.dtype).eps if eager.is_floating_point() or eager.is_complex() else None
    got, want = _plain(value), _plain(eager)
    if got.shape != want.shape:
        return Difference("is laid out differently inside its subclass")

    def alike(others: Iterable[Any]) -> Iterable[torch.Tensor]:
        plain = (_plain(other) for other in others if isinstance(other, torch.Tensor))
        return (other for other in plain if other.shape == want.shape)

    if eps is None:
        return _compare_integers(
            got, want, lambda: () if strict else alike(itertools.chain([exact()], perturbed_runs()))
        )
    # What is this close to eager is within the same slack of float64, so that run is not needed.
    if _is_close(got, want, eps):
        return None
    truth, slack = next(iter(alike([exact()])), None), _slack(eps)
    if truth is None:
        # Eager's own error is then unknown. It may have rounded a float32 result to 16 bits, which fusion skips.
        truth, slack = want, max(slack, 2 * step)
    return _compare_floats(got, want, truth, slack, lambda: alike(perturbed_runs()), scale)


def _compare_integers(
    got: torch.Tensor, want: torch.Tensor, others: Callable[[], Iterable[torch.Tensor]]
) -> Difference | None:
    wrong = got != want
    # An element that rounding can flip, at a threshold or in a tie, may be either.
    for other in others():
        wrong &= other == want
    if not wrong.any():
        return None
    gap = (got.double() - want.double()).abs()
    worst = gap.where(wrong, -1).argmax()
    text = f"is wrong in {int(wrong.sum()):,} of {wrong.numel():,} elements{_example(got, want, worst)}"
    return Difference(text, float(gap.max()), _rms(gap) / (_rms(want.double()) or 1))


def _slack(eps: float) -> float:
    return eps * (_NARROW_SLACK_ULPS if eps > 1e-4 else _SLACK_ULPS)


def _is_close(got: torch.Tensor, want: torch.Tensor, eps: float) -> bool:
    if not all(torch.equal(_category(one), _category(other)) for one, other in _chunks(got, want)):
        return False
    slack = _slack(eps)
    error = _Error.of(want, _by_chunks(torch.isfinite, want), _PEAK_FACTOR * slack, got)
    allowed = slack * _magnitude(want)
    return error.rms <= allowed and error.excess <= _PEAK_FACTOR * allowed


def _compare_floats(
    got: torch.Tensor,
    want: torch.Tensor,
    exact: torch.Tensor,
    slack: float,
    perturbed_runs: Callable[[], Iterable[torch.Tensor]],
    scale: Callable[[], float],
) -> Difference | None:
    # The categories are finite, NaN, +inf and -inf.
    unusual = _by_chunks(
        lambda got, want, exact: (
            (_category(got) != _category(want)) & (_category(got) != _category(exact.to(got.dtype)))
        ),
        got,
        want,
        exact,
    )
    if unusual.any():
        for perturbed in perturbed_runs():
            unusual &= _by_chunks(lambda one, other: _category(one) == _category(other), perturbed, want)
    if unusual.any():
        count = f"{int(unusual.sum()):,} of {unusual.numel():,}"
        example = _example(got, want, unusual.byte().argmax())
        return Difference(
            f"has a NaN or an infinity that eager lacks, or the reverse, in {count} elements{example}"
        )
    finite = _by_chunks(
        lambda got, want, exact: got.isfinite() & want.isfinite() & exact.isfinite(), got, want, exact
    )
    error_of = functools.partial(_Error.of, exact, finite, _PEAK_FACTOR * slack)
    error, size = error_of(got), error_of(exact.new_zeros(()).expand_as(exact)).rms
    # Below the smallest normal number, a type has no relative precision.
    floor = torch.finfo(got.dtype).tiny

    def within(noise: _Error, factor: float) -> bool:
        factor *= _CANCELLED_FACTOR if noise.rms > 4 * size else 1
        peak = _PEAK_FACTOR * (factor * noise.peak + slack * size) + floor
        return error.rms <= factor * noise.rms + slack * size + floor and error.excess <= peak

    if within(error_of(want), _ERROR_FACTOR):
        return None
    factor = _PERTURBED_FACTOR * (_FEW_FACTOR if got.numel() < _FEW_ELEMENTS else 1)
    if any(within(error_of(perturbed), factor) for perturbed in perturbed_runs()):
        return None
    if size == 0 and error.peak <= min(slack, 1e-5) * scale():
        return None
    relative = error.rms / size if size else math.inf
    amount = f"relative error {percentage(relative)}" if size else "it should be zero"
    return Difference(f"is wrong ({amount}){_example(got, want, error.position)}", error.peak, relative)


@dataclass(frozen=True)
class _Error:
    """The error of a tensor against the exact result.

    `peak` is the largest error of an element, at the flat index `position`. `excess` is the most that an element is
    off, beyond a share of its own magnitude.
    """

    rms: float
    peak: float
    position: int
    excess: float

    @classmethod
    def of(cls, exact: torch.Tensor, counted: torch.Tensor, share: float, values: torch.Tensor) -> "_Error":
        """Measures the error in chunks, since each float64 temporary of a whole result would be twice its size."""
        norms, peaks, excess = [], [], 0.0
        for number, (truth, mask, chunk) in enumerate(_chunks(exact, counted, values)):
            truth = truth.double().where(mask, 0)
            error = (chunk.double() - truth).where(mask, 0).nan_to_num(0, 0, 0).abs()
            norms.append(_rms(error) * math.sqrt(len(error) / values.numel()))
            peaks.append((float(error.max()), number * _CHUNK + int(error.argmax())))
            excess = max(excess, float((error - share * truth.abs()).max()))
        return cls(math.hypot(*norms), *max(peaks), excess)


def _chunks(*wholes: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    return zip(*(whole.reshape(-1).split(_CHUNK) for whole in wholes), strict=True)


def _by_chunks(test: Callable[..., torch.Tensor], *wholes: torch.Tensor) -> torch.Tensor:
    """Applies an elementwise test to tensors of one shape, with temporaries of only a chunk's size."""
    return torch.cat([test(*chunks) for chunks in _chunks(*wholes)]).view(wholes[0].shape)


def _magnitude(values: torch.Tensor) -> float:
    """Returns the RMS, with what is not finite counted as zero."""
    parts = (_rms(part.double().nan_to_num(0, 0, 0)) * math.sqrt(len(part)) for (part,) in _chunks(values))
    return math.hypot(*parts) / math.sqrt(values.numel() or 1)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the values as a dense tensor that is not complex or a subclass, in a dtype that has arithmetic."""
    tensor = tensor.detach()
    if tensors.is_wrapper(tensor):
        parts = [_plain(part) for part in tensors.tensors_in(tensors.unwrap(tensor)[0])]
        return parts[0] if len(parts) == 1 else torch.cat([part.flatten() for part in parts])
    if tensor.is_meta:
        return torch.zeros(0)
    tensor = tensor.to_dense().resolve_conj().resolve_neg()
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize == 1 else tensor


def _where_defined(value: Any, one: Any, other: Any) -> Any:
    """Returns `value` with `one`'s elements wherever `one` and `other`, two runs that are both right, differ."""
    if not all(isinstance(item, torch.Tensor) for item in (value, one, other)):
        return value
    alike = (value.shape, value.dtype, value.device) == (one.shape, one.dtype, one.device)
    return value.where(_equal(one, other), one) if alike and one.shape == other.shape else value


def _equal(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one == other) | ((one != one) & (other != other))


def _category(values: torch.Tensor) -> torch.Tensor:
    return values.isnan().char() * 2 + values.isposinf().char() - values.isneginf().char()


def _rms(values: torch.Tensor) -> float:
    peak = float(values.abs().max()) if values.numel() else 0.0
    return peak * float((values / peak).square().mean().sqrt()) if peak else 0.0


def _example(got: torch.Tensor, want: torch.Tensor, position: int | torch.Tensor) -> str:
    index = tuple(map(int, torch.unravel_index(torch.as_tensor(position), got.shape))) if got.dim() else ()
    shown = "{:.6g}" if got.is_floating_point() else "{}"
    values = f"compiled {shown.format(got[index].item())}, eager {shown.format(want[index].item())}"
    return f". At {list(index)}: {values}" if index else f": {values}"


def _brief(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else f"{value!r:.40}"
