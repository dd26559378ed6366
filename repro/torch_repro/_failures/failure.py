"""A failure that was seen, and how it relates to others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_repro._failures.places import overlap, same_place
from torch_repro._store.manifest import WRONG_RESULTS, KindName, Signature


@dataclass(frozen=True)
class Failure:
    """`summary` is one line and `detail` a page. `suspects` are groups of nodes that the evidence points at.

    `gap` is the largest finite difference in a wrong result. `misdeclared` has a sentence for each of the user's
    custom operators that fails `torch.library.opcheck`: the failure is then not known to be torch's.
    """

    kind: KindName
    signature: Signature
    summary: str = ""
    detail: str = ""
    suspects: tuple[tuple[str, ...], ...] = ()
    gap: float = 0.0
    misdeclared: tuple[str, ...] = ()

    def is_same(self, other: "Failure") -> bool:
        """Whether two failures, perhaps of different graphs, are one bug."""
        if self.kind in WRONG_RESULTS:
            return not self.beyond([other]) and not other.beyond([self])
        ours, theirs = self.signature, other.signature
        # Outer frames move between releases, so they count only where there is no message.
        depth = 1 if ours.message else None
        return (
            self.kind == other.kind
            and all(
                getattr(ours, key) == getattr(theirs, key) for key in ("phase", "type", "message", "signal")
            )
            and (not ours.frames or ours.frames[:depth] == theirs.frames[:depth])
        )

    def beyond(self, known: Sequence["Failure"]) -> "Failure | None":
        """What is new in this failure. A wrong result is known only if it has causes, and each of them is."""
        if self.kind not in WRONG_RESULTS:
            return None if any(failure.is_same(self) for failure in known) else self
        places = [
            cause for failure in known if failure.kind == self.kind for cause in failure.signature.causes
        ]
        causes = self.signature.causes
        new = [n for n, cause in enumerate(causes) if not any(same_place(cause, place) for place in places)]
        if len(new) == len(causes):
            return self
        suspects = tuple(self.suspects[n] for n in new) if len(self.suspects) == len(causes) else ()
        signature = replace(self.signature, causes=tuple(causes[n] for n in new))
        return replace(self, signature=signature, suspects=suspects) if new else None

    def recurs_in(self, replayed: "Failure") -> bool:
        """Whether a replay of this failure's own graph, or of a part of it, shows it again."""
        if self.kind not in WRONG_RESULTS or self.kind != replayed.kind:
            return self.kind == replayed.kind and self.is_same(replayed)
        ours, theirs = self.signature.causes, replayed.signature.causes
        # With no place on record, all that is known is that this very graph goes wrong.
        return not ours or any(overlap(one, another) for one in ours for another in theirs)
