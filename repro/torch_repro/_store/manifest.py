"""Defines the contents of repro.yaml, the manifest. docs/format.md describes each key."""

from dataclasses import dataclass, field
from typing import Any, Literal

# The format that this release writes. It reads every format from 1 on.
FORMAT = 2

# The kinds of failure that a stored repro may have. `_failures/kinds` has a module for each.
KindName = Literal[
    "compile_error",
    "runtime_error",
    "accuracy",
    "crash",
    "hang",
    "nondeterminism",
    "slow",
    "memory",
    "slow_compile",
]
Stage = Literal["dynamo", "aot", "aoti", "source"]


# Environment variables that change results and have no torch setting. None holds a secret, a path or a pointer.
RECORDED_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_LAUNCH_BLOCKING",
    "MKL_CBWR",
    "NVIDIA_TF32_OVERRIDE",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TRITON_INTERPRET",
)


# A field with this metadata is written even when it has its default value.
_ALWAYS = {"always": True}


@dataclass(frozen=True)
class Cause:
    """Identifies the operations behind a wrong result: their operands are right, and their result is wrong.

    sources: their source lines, as `file:line`, which any edit above them changes.
    functions: the functions that hold those lines, as `file:name`. Format 1 has none.
    modules: the paths of the modules that they ran in, with `*` for the number of a layer.
    around: all operations in the part of the graph that they were narrowed down from.
    """

    ops: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    around: tuple[str, ...] = ()


@dataclass(frozen=True)
class Signature:
    """Holds the details of a failure that decide whether another of the same kind is the same failure."""

    phase: str
    type: str = ""
    message: str = ""
    frames: tuple[str, ...] = ()
    signal: str = ""
    causes: tuple[Cause, ...] = ()


@dataclass(frozen=True)
class Cost:
    """Says what a compiled graph costs, in seconds or bytes, beside its baseline: eager's cost, or a bound.

    It is a failure from `max_ratio` times the baseline on, if the difference is `floor` or more.
    """

    compiled: float
    baseline: float
    max_ratio: float
    floor: float

    @property
    def loss(self) -> float:
        return self.compiled - self.baseline


@dataclass(frozen=True)
class State:
    """Holds everything outside the graph that compiling or running it depends on.

    A value that is not plain data is `{"python": EXPRESSION}`, evaluated in repro.py's namespace.
    """

    backend: Any = "inductor"
    backend_context: bool = False
    mode: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    dynamic: bool | None = None
    fullgraph: bool = False
    backward: bool = False
    compiled_autograd: bool = False
    grad_mode: Literal["enabled", "no_grad", "inference"] = "enabled"
    autocast: dict[str, str] = field(default_factory=dict)
    default_dtype: str = "float32"
    threads: int | None = None
    random_state: dict[str, str] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    aten: dict[str, Any] = field(default_factory=dict)
    process_groups: dict[str, int] = field(default_factory=dict)
    autotuned: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Toolchain:
    torch: str
    python: str = ""
    cuda: str = ""
    cudnn: str = ""
    triton: str = ""


@dataclass(frozen=True)
class Hardware:
    device: str = field(default="cpu", metadata=_ALWAYS)
    isa: str = ""
    gpu: str = ""
    capability: str = ""


@dataclass(frozen=True)
class Origin:
    """Says which graph, which call of it and which rank of the program failed."""

    graph: int | None = None
    call: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Minified:
    """Records how a repro was minified. Only a result of `minify` has one."""

    parent: str
    complete: bool
    queries: int
    ops_before: int
    ops_after: int
    bytes_before: int
    scrubbed: bool = False
    standalone: bool = field(default=False, metadata=_ALWAYS)
    kernel: bool = False
    lines_before: int | None = None
    lines_after: int | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = field(default=FORMAT, metadata=_ALWAYS)
    stage: Stage
    kind: KindName
    summary: str = ""
    signature: Signature
    cost: Cost | None = None
    verified: bool
    verified_digest: str = ""
    expect: Literal["fail", "pass"] = field(default="fail", metadata=_ALWAYS)
    owner: str = ""
    upstream_issue: str = ""
    workaround: str = ""
    local_only: bool = False
    notes: tuple[str, ...] = ()
    random_data: bool = False
    strict_accuracy: bool = False
    check_str: str = ""
    origin: Origin = Origin()
    attempts: int = 1
    timeout: float | None = None
    suspects: tuple[tuple[str, ...], ...] = ()
    state: State = field(default_factory=State, metadata=_ALWAYS)
    toolchain: Toolchain
    hardware: Hardware = field(default=Hardware(), metadata=_ALWAYS)
    imports: tuple[str, ...] = ()
    import_roots: tuple[str, ...] = ()
    minified: Minified | None = None
    blobs: dict[str, int] = field(default_factory=dict, metadata=_ALWAYS)
