"""Says how far the replay of a candidate goes, and how long it may take."""

from dataclasses import replace

from torch_repro._failures.kinds import KINDS
from torch_repro._replay import stored
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.manifest import Manifest

_LEAST_CANDIDATE_SECONDS = 300.0


def trial_options(manifest: Manifest) -> ReplayOptions:
    """Gives options that end a replay soon after the point at which the manifest's failure would show.

    An error in a pass, a lowering or a code generator is raised before the C++ compiler is called. Most of that
    compiler's own errors come while it reads a kernel. A linker's error comes later, and `minify` then starts again
    with whole replays.
    """
    kind, signature = KINDS[manifest.kind], manifest.signature
    options = replace(stored.replay_options_of(manifest), accuracy=kind.is_wrong_result, locate=False)
    if not kind.may_precede_build or manifest.stage == "aoti" or manifest.state.backward:
        return options
    if not any(part in frame for frame in signature.frames for part in ("codecache", "cpp_builder")):
        return replace(options, last_step="codegen")
    if signature.type == "CppCompileError":
        return replace(options, last_step="syntax_check")
    return options


def trial_timeout(manifest: Manifest) -> float | None:
    """Gives the seconds for each phase of a candidate of a cost, which may cost far more than the original did."""
    kind = KINDS[manifest.kind]
    if manifest.timeout or not kind.is_cost:
        return None
    return _LEAST_CANDIDATE_SECONDS + (10 * manifest.cost.compiled if manifest.cost and kind.is_timed else 0)
