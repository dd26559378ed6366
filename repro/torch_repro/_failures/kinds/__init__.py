"""The table of failure kinds. `../kind.py` says what each of them has to answer."""

from torch_repro._failures.cost_kind import CostKind
from torch_repro._failures.kind import FailureKind
from torch_repro._failures.kinds import (
    accuracy,
    compile_error,
    crash,
    hang,
    memory,
    nondeterminism,
    runtime_error,
    slow,
    slow_compile,
)
from torch_repro._store.manifest import KindName

COST_KINDS: dict[KindName, CostKind] = {
    kind.name: kind for kind in (slow.Slow(), memory.Memory(), slow_compile.SlowCompile())
}

KINDS: dict[KindName, FailureKind] = {
    kind.name: kind
    for kind in (
        compile_error.CompileError(),
        runtime_error.RunTimeError(),
        accuracy.Accuracy(),
        nondeterminism.Nondeterminism(),
        crash.Crash(),
        hang.Hang(),
        *COST_KINDS.values(),
    )
}
