"""Writes a case and its failure as a repro directory."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from torch_repro._case.case import Case
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case, print_function
from torch_repro._errors import ReproError
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import KINDS
from torch_repro._failures.verdict import Verdict
from torch_repro._replay.options import ReplayOptions
from torch_repro._replay.refilling import refill
from torch_repro._source.case import SourceCase, parse_source_case, print_source_case
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import publish, scratch
from torch_repro._store.manifest import FORMAT, Manifest, Minified, Origin, Toolchain
from torch_repro._store.repro import MANIFEST, Repro
from torch_repro._targets import write_targets


def manifest_for(
    case: Case | SourceCase,
    failure: Failure,
    replay_options: ReplayOptions,
    toolchain: Toolchain,
    timeout: float | None,
) -> Manifest:
    """Builds a manifest with what a replay needs to look for `failure` again. `stored.py` reads it back."""
    return Manifest(
        stage=case.stage,
        kind=failure.kind,
        summary=failure.summary,
        signature=failure.signature,
        cost=failure.cost,
        verified=True,
        strict_accuracy=replay_options.strict,
        check_str=replay_options.check_str,
        timeout=timeout if failure.traits.is_timeout else None,
        suspects=failure.suspects,
        toolchain=toolchain,
    )


def minified_manifest(
    parent: Repro, verdict: Verdict, record: Minified, imports: tuple[str, ...], place: Path
) -> Manifest:
    """Builds the manifest of a result of `minify`, which will be at `place`. A scrubbed one loses the user's notes."""
    failure, manifest = verdict.failure, parent.manifest
    assert failure
    if record.scrubbed:
        manifest = replace(manifest, owner="", upstream_issue="", workaround="")
    # The replay had the limit for seeing a cost again, and the manifest keeps that of the capture.
    cost = failure.cost and replace(
        manifest.cost or failure.cost, compiled=failure.cost.compiled, baseline=failure.cost.baseline
    )
    return replace(
        manifest,
        kind=failure.kind,
        summary=failure.summary,
        signature=failure.signature,
        cost=cost,
        verified=True,
        expect="fail",
        notes=(),
        origin=Origin(),
        suspects=(),
        toolchain=verdict.observation.toolchain or manifest.toolchain,
        imports=imports,
        import_roots=relative_roots(parent.import_roots, place) if imports and not record.scrubbed else (),
        minified=record,
    )


def write_repro(directory: Path, case: Case | SourceCase, manifest: Manifest, blobs: Blobs) -> Repro:
    """Writes a repro into a staging directory. The manifest gets its stage, state and blobs from the case."""
    sizes = {digest: blobs.size(digest) for digest in case.blobs}
    manifest = replace(manifest, format=FORMAT, stage=case.stage, state=case.state, blobs=sizes)
    title = f"{KINDS[manifest.kind].title} under torch.compile."
    source = print_source_case(case, title) if isinstance(case, SourceCase) else print_case(case, title)
    digest = Repro(directory, manifest, source, blobs).digest if manifest.verified else ""
    return Repro.write(directory, replace(manifest, verified_digest=digest), source, blobs)


def file_repro(
    out: Path,
    case: Case | SourceCase,
    manifest: Manifest,
    blobs: Blobs,
    *,
    import_roots: Iterable[str] = (),
    build_system: str | None = None,
) -> Path:
    """Adds a repro with its target below `out`. If the same failure is already there, that one stays."""
    name = name_for(case, manifest)
    manifest = replace(manifest, import_roots=relative_roots(import_roots, out / name))
    with scratch(out) as staging:
        repro = write_repro(staging / name, case, manifest, blobs)

        def add_target(place: Path) -> None:
            write_targets(repro, name=place.name, destination=place, build_system=build_system)

        return place_repro(repro, out, add_target)


def place_repro(staged: Repro, out: Path, add_target: Callable[[Path], None]) -> Path:
    """Moves a staged repro below `out`, and gives its path. If it is there already, only missing tensors are added.

    If the existing repro cannot be read, or was edited so that the tensors do not fit, the new one goes beside it.
    """
    name = staged.path.name
    maybe_renamed = [] if (out / name).exists() else sorted(out.glob(f"{staged.manifest.kind}_*"))
    for place in maybe_renamed:
        with contextlib.suppress(ReproError, OSError):
            if _is_same(old := Repro.open(place), staged) and refill(old, staged):
                return place
    for number in itertools.count(1):
        place = out / (name if number == 1 else f"{name}_{number}")
        if not (place / MANIFEST).exists():
            for path in staged.path.glob("BU*"):
                path.unlink()
            add_target(place)
            if publish(staged.path, place):
                break
        with contextlib.suppress(ReproError):
            if refill(Repro.open(place), staged):
                break
    return place


def _is_same(old: Repro, new: Repro) -> bool:
    # Names cannot be compared: they depend on source lines, and differ between releases.

    def facts(repro: Repro) -> tuple[object, ...]:
        return (
            repro.manifest.verified,
            repro.manifest.toolchain.torch,
            repro.manifest.stage,
            repro.manifest.minified,
        )

    def graph(repro: Repro) -> list[str]:
        if repro.manifest.stage == "source":
            return [parse_source_case(repro.source, repro.manifest.state).definitions_text]
        return [print_function(function, comments=False) for function in parse_case(repro.source).functions]

    known, seen = (Failure(repro.manifest.kind, repro.manifest.signature) for repro in (old, new))
    return facts(old) == facts(new) and (known == seen or known.is_same(seen)) and graph(old) == graph(new)


def name_for(case: Case | SourceCase, manifest: Manifest) -> str:
    """Gives a repro's directory name, which is the same for one failure of one graph, whatever the weights."""
    signature = manifest.signature
    ops = next((cause.ops for cause in signature.causes if len(cause.ops) <= 8), ())
    hint = signature.type or signature.signal or "_".join(ops[-2:]) or signature.phase
    identity = [
        signature,
        manifest.verified,
        manifest.toolchain.torch,
        case.stage,
        case.definitions_text if isinstance(case, SourceCase) else print_function(case.graph),
    ]
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]
    return f"{manifest.kind}_{re.sub(r'[^a-z0-9]+', '_', hint.lower()).strip('_')[:32]}_{digest}"


def relative_roots(roots: Iterable[str | Path], directory: Path) -> tuple[str, ...]:
    """Makes import roots relative to a repro's directory.

    A root that shares no directory with the repro is left out, as it would spell out a path of this machine.
    """
    directory = Path(os.path.abspath(directory))
    near = (root for root in roots if os.path.commonpath([root, directory]) != os.sep)
    return tuple(dict.fromkeys(os.path.relpath(root, directory) for root in near))
