"""Restores the tensors of a repro that lacks them, as one in a fresh clone does."""

import re
from dataclasses import replace

from torch_repro._store.code_digest import code_digest
from torch_repro._store.files import locked, replace_text
from torch_repro._store.ignoring import ignore_blobs
from torch_repro._store.manifest_edit import update_manifest
from torch_repro._store.repro import SOURCE, STORAGES, Repro
from torch_repro._targets.writer import rewrite_targets

_DIGEST = re.compile(r"""(?<=["'])[0-9a-f]{64}(?=["'])""")
_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")


def refill(old: Repro, new: Repro) -> bool:
    """Gives `old` the tensors that it lacks, from `new`, which is a later capture of the same failure.

    Returns False if `old` cannot be made to run without undoing an edit of the user's.
    """
    with locked(old.path, wait=True):
        # Another rank may have done it meanwhile.
        old = Repro.open(old.path)
        missing = {digest for digest in _needed_blobs(old) if not _has_blob(old, digest)}
        if missing <= set(new.manifest.blobs):
            _copy(missing, new, old)
            return True
        source = _with_inputs_of(new, old)
        if source is None or (new.manifest.random_data and not old.manifest.random_data):
            return False
        _replace_inputs(old, new, source)
        return True


def _needed_blobs(repro: Repro) -> set[str]:
    # The manifest's list is not used, as the user may have taken a tensor out of repro.py alone.
    calls = re.findall(r"\.(?:storage|saved_tensor)\([^)]*", repro.source)
    return {*_DIGEST.findall("".join(calls)), *repro.manifest.state.random_state.values()}


def _has_blob(repro: Repro, digest: str) -> bool:
    # A Git LFS pointer or a truncated file has the wrong size.
    path = repro.blobs.path(digest)
    return path.is_file() and repro.manifest.blobs.get(digest) in (None, path.stat().st_size)


def _copy(digests: set[str], origin: Repro, target: Repro) -> None:
    if digests:
        ignore_blobs(target.path)
    for digest in sorted(digests):
        origin.blobs.copy(digest, target.path / STORAGES)


def _with_inputs_of(new: Repro, old: Repro) -> str | None:
    """Gives the text of `old`'s repro.py with the inputs of `new`, or None if that would undo the user's edits.

    Where only the tensors' bytes differ, only their digests change, so that comments and layout stay.
    """
    digests = _DIGEST.findall(new.source)
    if len(digests) == len(_DIGEST.findall(old.source)):
        remaining = iter(digests)
        swapped = _DIGEST.sub(lambda _: next(remaining), old.source)
        if code_digest(swapped) == code_digest(new.source):
            return swapped
    if not old.is_as_verified:
        return None
    header = _HEADER.match(old.source)
    return (header[0] if header else "") + new.source


def _replace_inputs(old: Repro, new: Repro, source: str) -> None:
    minified = old.fresh_minified()
    state = replace(old.manifest.state, random_state=new.manifest.state.random_state)
    manifest = replace(old.manifest, blobs=new.manifest.blobs, state=state)
    if old.is_as_verified:
        manifest = replace(manifest, state=new.manifest.state, random_data=new.manifest.random_data)
    digest = Repro(old.path, manifest, source, old.blobs).stable_digest
    _copy(set(manifest.blobs), new, old)
    # repro.py comes last: if we die before, it still names missing blobs, and the next capture starts over.
    rewrite_targets(replace(old, manifest=manifest), blobs_only=True)
    update_manifest(old, replace(manifest, verified_digest=digest if old.is_as_verified else ""))
    replace_text(old.path / SOURCE, source)
    if minified and (record := minified.manifest.minified):
        # It is still a reduction of this failure of this graph, and checkouts without tensors gate on it.
        update_manifest(minified, replace(minified.manifest, minified=replace(record, parent=digest)))
