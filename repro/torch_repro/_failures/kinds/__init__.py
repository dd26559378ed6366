"""The table of failure kinds. `../kind.py` says what each of them has to answer."""

from torch_repro._failures.kind import FailureKind
from torch_repro._failures.kinds import accuracy, compile_error, crash, hang, nondeterminism, runtime_error
from torch_repro._store.manifest import KindName

KINDS: dict[KindName, FailureKind] = {
    kind.name: kind
    for kind in (
        compile_error.CompileError(),
        runtime_error.RunTimeError(),
        accuracy.Accuracy(),
        nondeterminism.Nondeterminism(),
        crash.Crash(),
        hang.Hang(),
    )
}
