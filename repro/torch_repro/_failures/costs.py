"""What is measured of a graph's time, memory and compile time, and when a measurement is too high."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Literal, NamedTuple

from torch_repro._store.manifest import Cost, KindName

Finding = Literal["over", "within", "noisy"]

DEFAULT_MAX_RATIO = 1.5
# The chance that noise alone puts so many rounds on one side of the limit.
_CHANCE_OF_ERROR = 0.002
# The worst parts are those that hold this share of what all parts lose.
_MOST_OF_THE_LOSS = 0.8


class Timing(NamedTuple):
    """The most and the least seconds that one call would have taken, had its threads never waited for a processor."""

    most: float
    least: float


# A compiled call, and the eager call that followed it.
Round = tuple[Timing, Timing]


@dataclass(frozen=True)
class Limit:
    """A cost of this kind is over the limit from `max_ratio` times its baseline on, if it is also `floor` more.

    `patience` is the seconds for which a timing is repeated while its answer is not clear.
    """

    kind: KindName
    max_ratio: float
    floor: float
    patience: float = 15.0

    @classmethod
    def to_see_again(cls, kind: KindName, recorded: Cost) -> "Limit":
        """Gives the limit for a repro. It is half as far from the baseline as capture's, so that no gate flickers."""
        return cls(kind, (1 + recorded.max_ratio) / 2, recorded.floor / 2)

    def is_exceeded(self, compiled: float, baseline: float) -> bool:
        return compiled >= self.max_ratio * baseline and compiled - baseline >= self.floor

    def finding(self, rounds: Sequence[Round]) -> Finding:
        """Judges pairs of a compiled and an eager call, each pair taken side by side.

        A sign test must put the typical round on one side of the limit. The fastest of each must agree, since a busy
        machine interrupts a long call more often than a short one, which would raise the ratio of every round.
        """
        if (finding := self._finding_of(*fastest(rounds))) == "noisy":
            return finding
        against = sum(self._finding_of(*pair) != finding for pair in rounds)
        chance = sum(comb(len(rounds), n) for n in range(against + 1)) / 2 ** len(rounds)
        return "noisy" if chance > _CHANCE_OF_ERROR else finding

    def _finding_of(self, compiled: Timing, eager: Timing) -> Finding:
        if self.is_exceeded(compiled.least, eager.most):
            return "over"
        return "noisy" if self.is_exceeded(compiled.most, eager.least) else "within"


@dataclass(frozen=True)
class Part:
    """The cost of one kernel, or of one source line, beside the baseline of the graph's nodes in it."""

    name: str
    nodes: tuple[str, ...]
    compiled: float
    baseline: float
    backward: bool = False

    @property
    def loss(self) -> float:
        return self.compiled - self.baseline


@dataclass(frozen=True)
class Measurement:
    """One kind of cost of a whole graph.

    parts: where the cost arises, the largest loss first.
    compiled_levels, eager_levels: for memory, the bytes that are in use after each allocation and release.
    units: for a compile time, the bound as a multiple of the smallest graph's time.
    """

    kind: KindName
    finding: Finding
    compiled: float
    baseline: float
    parts: tuple[Part, ...] = ()
    compiled_levels: tuple[int, ...] = ()
    eager_levels: tuple[int, ...] = ()
    units: float = 0.0

    @property
    def loss(self) -> float:
        return self.compiled - self.baseline

    @property
    def ratio(self) -> float | None:
        return self.compiled / self.baseline if self.baseline else None

    @property
    def worst_parts(self) -> list[Part]:
        """Gives the fewest parts that hold most of the loss. Which single part is the worst may be chance."""
        losing = [part for part in self.parts if part.loss > 0 and part.nodes]
        wanted, chosen = _MOST_OF_THE_LOSS * sum(part.loss for part in losing), []
        for part in losing:
            if wanted > 0:
                chosen.append(part)
                wanted -= part.loss
        return chosen


def fastest(rounds: Sequence[Round]) -> Round:
    """Gives the fastest compiled and eager call. A busy machine can double a median, and the loss with it."""
    compiled, eager = map(min, zip(*rounds, strict=True))
    return compiled, eager
