"""The base class of the failure kinds that are found by comparing values."""

from collections.abc import Sequence
from dataclasses import replace

from torch_repro._failures.kind import FailureKind
from torch_repro._failures.places import overlap, same_place
from torch_repro._store.manifest import Signature

COMPARISON = """\
expected, actual = {expected}, run(compiled)
try:
    torch.testing.assert_close(actual, expected, {tolerance})
except AssertionError as error:
    print(f"{complaint}: {{error}}")
    sys.exit(10)"""


class WrongResultKind(FailureKind):
    """A failure that is found by comparing values.

    It has no message, and is identified by its causes: the operations at which right operands give a wrong result.
    """

    is_wrong_result = can_go_unnoticed = True

    def is_same(self, ours: Signature, theirs: Signature) -> bool:
        return not self.unknown_part(ours, [theirs]) and not self.unknown_part(theirs, [ours])

    def unknown_part(self, seen: Signature, known: Sequence[Signature]) -> Signature | None:
        # A wrong result is known only if it has causes, and each of them is known.
        places = [cause for signature in known for cause in signature.causes]
        new = tuple(cause for cause in seen.causes if not any(same_place(cause, place) for place in places))
        return replace(seen, causes=new) if new or not seen.causes else None

    def recurs(self, recorded: Signature, replayed: Signature) -> bool:
        # With no place on record, all that is known is that this very graph goes wrong.
        if not recorded.causes:
            return True
        return any(overlap(ours, theirs) for ours in recorded.causes for theirs in replayed.causes)
