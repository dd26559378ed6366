"""What an analysis finds, as plain data."""

from dataclasses import dataclass

from torch_repro._case.case import Case
from torch_repro._case.graph import Node
from torch_repro._failures.costs import Measurement
from torch_repro._source.case import SourceCase
from torch_repro._store.manifest import Manifest

# The layer of the culprit in a repro of the stage `source`.
TRACING_LAYER = "tracing"


@dataclass(frozen=True)
class Place:
    """An operation of the graph, and the user's line and module that it came from.

    In a repro of the stage `source`, `node` is empty and `op` is the line's code.
    """

    node: str
    op: str
    source: str = ""
    module: str = ""

    @classmethod
    def of(cls, node: Node) -> "Place":
        return cls(node.name, node.op, node.source, node.module)

    def __str__(self) -> str:
        source = f" at {self.source}" if self.source else ""
        module = f" in {self.module}" if self.module else ""
        return f"`{self.op}`{source}{module}"


@dataclass(frozen=True)
class Divergence:
    """An operation whose result is wrong though its operands are right, or one that an exception needs.

    through: the earlier operations that the bug spans, whose values could not be observed without hiding it.
    error: the RMS of the error over the RMS of the value, where that is a finite number.
    observed: it was seen in a run of the whole graph, and not only inferred from the minified form.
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
    """The relative errors of one value, compiled and in eager.

    Each is the RMS of the error over the RMS of the reference. A NaN in a wrong place makes it infinite.
    """

    place: Place
    compiled: float
    eager: float


@dataclass(frozen=True)
class ValueComparison:
    """The result of comparing a graph's intermediate values between compiled, eager and reference runs.

    `reference` is `fp64`, or `eager` for a graph that cannot run in fp64.
    """

    divergences: tuple[Divergence, ...] = ()
    nondeterministic: tuple[NondeterministicOp, ...] = ()
    samples: tuple[Sample, ...] = ()
    reference: str = "fp64"


@dataclass(frozen=True)
class Culprit:
    """The part of the compiler that a failure comes from.

    `evidence` says which trial showed it. `layer` is `inductor` when no single part could be told apart.
    """

    layer: str
    name: str
    evidence: str


@dataclass(frozen=True)
class Workaround:
    """A way around a failure. For a cost, `gain` is the share of the original's loss that it was seen to win back."""

    kind: str
    title: str
    code: str
    gain: float | None = None

    @property
    def is_edit(self) -> bool:
        """Whether the user has to make it in their own code. `code` then shows how, and cannot be run by itself."""
        return self.kind == "edit"


@dataclass(frozen=True)
class Analysis:
    """Everything that `analyze` found about one repro.

    manifest: describes the failure that was seen on this machine.
    code: what Inductor generates for the minified form.
    measurement: the original's, if the failure is a cost.
    """

    manifest: Manifest
    op_count: int
    minified: Case | SourceCase
    detail: str
    comparison: ValueComparison
    culprit: Culprit
    workarounds: tuple[Workaround, ...]
    trials: tuple[tuple[str, str], ...]
    code: str
    notes: tuple[str, ...]
    measurement: Measurement | None = None
