"""A failure that was seen, and how it relates to others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_repro._failures.kind import FailureKind
from torch_repro._failures.kinds import KINDS
from torch_repro._store.manifest import Cost, KindName, Signature


@dataclass(frozen=True)
class Failure:
    """One failure of one graph. `kind` and `signature` say which bug it is, and the rest describes this occurrence.

    summary, detail: one line and one page for people to read. No decision is taken from them.
    suspects: groups of the graph's nodes that the evidence points at.
    gap: the largest finite difference in a wrong result.
    in_gradient: the first wrong value is a gradient, and no output is wrong.
    message: the first line of an error's message, with its paths shortened.
    lacks_check_str: it is an error without the text that the repro's `check_str` asks for.
    cost, units: what was measured, if the failure is a cost.
    """

    kind: KindName
    signature: Signature
    summary: str = ""
    detail: str = ""
    suspects: tuple[tuple[str, ...], ...] = ()
    gap: float = 0.0
    in_gradient: bool = False
    message: str = ""
    lacks_check_str: bool = False
    cost: Cost | None = None
    units: float = 0.0

    @property
    def traits(self) -> FailureKind:
        return KINDS[self.kind]

    def is_same(self, other: "Failure") -> bool:
        """Tells whether two failures, perhaps of different graphs, are one bug."""
        return self.kind == other.kind and self.traits.is_same(self.signature, other.signature)

    def unknown_part(self, known: Sequence["Failure"]) -> "Failure | None":
        """Gives the part of this failure that none of the known ones explains, or None if they explain all of it."""
        signatures = [failure.signature for failure in known if failure.kind == self.kind]
        new = self.traits.unknown_part(self.signature, signatures)
        if new is None or new == self.signature:
            return self if new else None
        causes = self.signature.causes
        pairs = zip(causes, self.suspects, strict=True) if len(self.suspects) == len(causes) else ()
        return replace(
            self, signature=new, suspects=tuple(nodes for cause, nodes in pairs if cause in new.causes)
        )

    def differs_only_in_signal(self, other: "Failure") -> bool:
        """Tells whether two crashes may be one bug, as the signal that follows a stray write varies by chance."""
        ours, theirs = self.signature, other.signature
        return ours != theirs and bool(ours.signal and theirs.signal) and ours.phase == theirs.phase

    def recurs_in(self, replayed: "Failure") -> bool:
        """Tells whether a replay of this failure's own graph, or of a part of it, shows it again."""
        return self.kind == replayed.kind and self.traits.recurs(self.signature, replayed.signature)
