"""torch-repro and torch's own minifier, in turn on the same bugs."""

import argparse
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.ours import cold_caches, minify_cold
from benchmarks.running import Corpus, emptied, print_table, run
from torch_repro._case.serialized import SerializedCase
from torch_repro._replay import stored
from torch_repro._replay.tasks import LowerToAten
from torch_repro._store.blobs import Blobs
from torch_repro._store.repro import Repro

BUGS = (
    "injected_relu_accuracy",
    "injected_relu_compile_error",
    "injected_relu_crash",
    "softmax_mask_index_put_keyerror",
    "half_sum_to_bool_cpp",
    "avg_pool_ceil_backward",
)
# torch has to be told what kind of failure to expect.
_LEVELS = {"compile_error": 2, "runtime_error": 2, "crash": 3, "accuracy": 4}


@dataclass(frozen=True)
class PeerResult:
    """`ops` is the size of its last repro.py, and `to_size` when that was first so small."""

    state: str
    seconds: float
    ops: int | None
    to_size: float | None


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    rows = print_table(_row(corpus, bug, args.stop_peer_at) for bug in args.bugs or BUGS)
    if ratios := [row["ratio"] for row in rows if row["ratio"]]:
        bound = "at least " * any(row["torch"] == "stopped" for row in rows)
        print(f"- Geometric mean of {len(ratios)} ratios: {bound}{statistics.geometric_mean(ratios):.1f}")


def _row(corpus: Corpus, bug: str, most: float) -> dict[str, object]:
    place = corpus.work / bug
    options = corpus.declared(bug, "COMPILE").get("options", {})
    launcher = write_launcher(corpus.program(bug), corpus.index[bug]["kind"], options, place / "peer-capture")
    ours = minify_cold(corpus.capture(bug)[1][0], place / "ours")
    default = minify_with_torch(launcher, place / "peer-default", most * ours.seconds)
    together = minify_with_torch(launcher, place / "peer-no-isolate", most * ours.seconds, "--no-isolate")
    return {
        "bug": bug,
        "our s": ours.seconds,
        "to size": ours.to_size,
        "ATen ops": _aten_ops(place / "ours" / "minified", place / "values"),
        "torch": default.state,
        "s": default.seconds,
        "ops": default.ops,
        "ratio": default.seconds / ours.seconds if default.state != "failed" else None,
        "--no-isolate": together.state,
        "its s": together.seconds,
        "its time to size": together.to_size,
        "its ops": together.ops,
    }


def write_launcher(program: list[object], kind: str, options: dict[str, Any], place: Path) -> Path | None:
    """After AOTAutograd, where torch's minifier has a process for each verdict and sees the backward graph."""
    pattern = "torch_compile_debug/*/minifier/minifier_launcher.py"
    if not any(place.glob(pattern)):
        variables = {
            "TORCHDYNAMO_REPRO_AFTER": "aot",
            "TORCHDYNAMO_REPRO_LEVEL": _LEVELS[kind],
            # With a warm graph cache it checks nothing.
            "TORCHINDUCTOR_AUTOGRAD_CACHE": 0,
            "TORCHINDUCTOR_FX_GRAPH_CACHE": 0,
        }
        run(program, emptied(place) / "capture.log", variables)
    if not (written := next(place.glob(pattern), None)):
        return None
    # It names the warm kernel cache of its capture, and may have lost the options that the bug needs.
    text = re.sub(r"(?m)^os\.environ\['TORCHINDUCTOR_CACHE_DIR'\].*\n", "", written.read_text())
    settings = "".join(f"torch._inductor.config.{name} = {value!r}\n" for name, value in options.items())
    (launcher := place / "launcher.py").write_text(text.replace("class Repro(", f"{settings}class Repro(", 1))
    return launcher


def minify_with_torch(launcher: Path | None, place: Path, limit: float, *flags: str) -> PeerResult:
    if not launcher:
        return PeerResult("failed", 0, None, None)
    result, reached = emptied(place) / "repro.py", dict[int, float]()

    def watch(seconds: float) -> None:
        text = result.read_text() if result.exists() else ""
        if "run_repro(" in text:
            reached.setdefault(len(re.findall(r"^ {8}\w+ = torch\.ops\.", text, re.MULTILINE)), seconds)

    command = [sys.executable, launcher, "minify", *flags]
    done = run(command, place / "minify.log", cold_caches(place), limit=limit, watch=watch)
    finished = "Wrote minimal repro" in done.output
    state = "finished" if finished else "stopped" if done.status is None else "failed"
    ops = min(reached, default=None) if state != "failed" else None
    return PeerResult(state, done.seconds, ops, None if ops is None else reached[ops])


def _aten_ops(minified: Path, values: Path) -> int:
    """Our result as torch's minifier would count it: the larger of its forward and backward ATen graphs."""
    repro = Repro.open(minified)
    case = stored.case_of(repro)
    if case.stage == "aot":
        return case.op_count
    serialized = SerializedCase.of(case, Blobs((values, *repro.blobs.directories)))
    with stored.fresh_worker(repro, case.device) as workers:
        forms = workers.submit(LowerToAten(serialized, builds=True)).result()
    return max(form.op_count for form in getattr(forms, "provisional", forms))
