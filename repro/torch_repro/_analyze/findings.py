"""What an analysis finds, as plain data."""

from dataclasses import dataclass

from torch_repro._case.case import Case
from torch_repro._case.graph import Node
from torch_repro._store.manifest import Manifest


@dataclass(frozen=True)
class Place:
    """An operation of the graph, and the user's line and module that it came from."""

    node: str
    op: str
    source: str = ""
    module: str = ""

    @classmethod
    def of(cls, node: Node) -> "Place":
        return cls(node.name, node.op, node.source, node.module)

    def __str__(self) -> str:
        return (
            f"`{self.op}`"
            + f" at {self.source}" * bool(self.source)
            + f" in {self.module}" * bool(self.module)
        )


@dataclass(frozen=True)
class Divergence:
    """A value that is wrong though its operands are right; for an error, an operation that it needs.

    through: the operations before it that had to stay unobserved, as the bug spans them.
    error: its RMS over the value's, where that is a finite number.
    observed: seen in a run of the whole graph, and not only by the reducer.
    """

    place: Place
    through: tuple[Place, ...] = ()
    detail: str = ""
    error: float | None = None
    backward: bool = False
    observed: bool = False
    kernel: str = ""
    kernel_code: str = ""


@dataclass(frozen=True)
class NondeterministicOp:
    """An operation that gives two results for the same operands. `runs` has `eager`, `fp64` or `compiled`."""

    place: Place
    runs: tuple[str, ...]
    detail: str


@dataclass(frozen=True)
class Sample:
    """The errors of one value, each as its RMS over the reference's. NaN in a wrong place is infinite."""

    place: Place
    compiled: float
    eager: float


@dataclass(frozen=True)
class ValueComparison:
    """What an observed run showed. `reference` is `fp64`, or `eager` for a graph that cannot run in fp64."""

    divergences: tuple[Divergence, ...] = ()
    nondeterministic: tuple[NondeterministicOp, ...] = ()
    samples: tuple[Sample, ...] = ()
    reference: str = "fp64"


@dataclass(frozen=True)
class Culprit:
    """`evidence` says which trial showed it. The layer is `inductor` when no part could be told apart."""

    layer: str
    name: str
    evidence: str


@dataclass(frozen=True)
class Workaround:
    kind: str
    title: str
    code: str


@dataclass(frozen=True)
class Analysis:
    """`manifest` describes the failure that was seen here. `code` is what the minified form compiles to."""

    manifest: Manifest
    op_count: int
    minified: Case
    detail: str
    comparison: ValueComparison
    culprit: Culprit
    workarounds: tuple[Workaround, ...]
    trials: tuple[tuple[str, str], ...]
    code: str
    notes: tuple[str, ...]
