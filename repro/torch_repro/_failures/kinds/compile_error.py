"""The compiler raises an exception for a graph that eager runs."""

from torch_repro._failures.error_kind import ErrorKind
from torch_repro._store.manifest import Signature


class CompileError(ErrorKind):
    name = "compile_error"
    title = "Compile error"
    may_precede_build = True

    def recurs(self, recorded: Signature, replayed: Signature) -> bool:
        # A stored repro may know an error of Triton's only by the first word of its position, "at 1:0:".
        if recorded.message == "at":
            return recorded.type == replayed.type
        return super().recurs(recorded, replayed)
