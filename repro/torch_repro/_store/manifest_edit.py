"""Changes keys of a repro.yaml, and keeps the comments and layout around them."""

from dataclasses import replace

from torch_repro._errors import ReproError
from torch_repro._store import limits, schema
from torch_repro._store.files import read_text, replace_text
from torch_repro._store.manifest import FORMAT, Manifest
from torch_repro._store.manifest_yaml import dump_manifest, parse_manifest
from torch_repro._store.repro import MANIFEST, Repro
from torch_repro._store.yaml_edit import edited


def update_manifest(repro: Repro, manifest: Manifest) -> Repro:
    """Writes a changed manifest into the repro's repro.yaml, and returns the reopened repro.

    The format number goes up if the manifest gains something that a reader of the older format would misread.
    """
    path = repro.path / MANIFEST
    if _outgrows_format_1(repro.manifest, manifest):
        manifest = replace(manifest, format=FORMAT)
    before, after = schema.to_plain(repro.manifest), schema.to_plain(manifest)
    text = edited(read_text(path, limits.MANIFEST_BYTES), before, after)
    try:
        round_trips = dump_manifest(parse_manifest(text, path), sort=True) == dump_manifest(
            manifest, sort=True
        )
    except ReproError:
        round_trips = False
    if not round_trips:
        keys = ", ".join(f"`{key}`" for key in before | after if before.get(key) != after.get(key))
        raise ReproError(
            f"{path} was not changed, because its YAML is written in a way that prevents updating {keys} in place: "
            "rewrite that part as plain `key: value` lines, and run this again."
        )
    replace_text(path, text)
    return Repro.open(repro.path)


def _outgrows_format_1(old: Manifest, new: Manifest) -> bool:
    parents = {manifest.minified.parent for manifest in (old, new) if manifest.minified}
    has_new_digest = len(parents) > 1 or new.verified_digest not in ("", old.verified_digest)
    return has_new_digest or any(cause.functions or cause.modules for cause in new.signature.causes)
