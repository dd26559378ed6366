"""Opens, writes and finds repro directories."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store import limits, schema
from torch_repro._store.blobs import Blobs
from torch_repro._store.code_digest import code_digest
from torch_repro._store.files import read_text
from torch_repro._store.format_1_text import earlier_texts
from torch_repro._store.ignoring import ignore_blobs
from torch_repro._store.manifest import Manifest
from torch_repro._store.manifest_yaml import dump_manifest, read_manifest

SOURCE = "repro.py"
MANIFEST = "repro.yaml"
STORAGES = "storages"
MINIFIED = "minified"
OTHERS = "others"
ANALYSIS = "analysis"
STANDALONE = "standalone.py"
KERNEL = "kernel.py"
REPORT = "report.md"

_VERDICT_KEYS = ("stage", "kind", "signature", "state", "toolchain", "strict_accuracy", "check_str", "cost")


@dataclass(frozen=True)
class Repro:
    """An opened repro directory. Opening one reads its text, and runs none of it."""

    path: Path
    manifest: Manifest
    source: str
    blobs: Blobs

    @classmethod
    def open(cls, path: Path) -> "Repro":
        """Opens a repro, given its directory, its repro.py or its repro.yaml."""
        if path.name in (SOURCE, MANIFEST) and not path.is_dir():
            path = path.parent
        if not path.exists():
            raise ReproError(f"There is no repro at {path}: no such directory.")
        if not (path / MANIFEST).exists():
            raise ReproError(f"There is no repro at {path}: it has no {MANIFEST}.")
        source = read_text(path / SOURCE, limits.SOURCE_BYTES)
        return cls(path, read_manifest(path / MANIFEST), source, Blobs((path / STORAGES,)))

    @classmethod
    def write(cls, path: Path, manifest: Manifest, source: str, blobs: Blobs) -> "Repro":
        """Writes a repro into a staging directory, which the caller then publishes."""
        path.mkdir(parents=True, exist_ok=True)
        (path / SOURCE).write_text(source, encoding="utf-8")
        (path / MANIFEST).write_text(dump_manifest(manifest), encoding="utf-8")
        if manifest.blobs:
            ignore_blobs(path)
        for digest in manifest.blobs:
            blobs.copy(digest, path / STORAGES)
        return cls(path, manifest, source, Blobs((path / STORAGES,)))

    @property
    def digest(self) -> str:
        """Returns the digest as this repro's own format defines it. To compare a recorded one, use `has_digest`."""
        return self._digest_with(self.source) if self.manifest.format == 1 else self.stable_digest

    @property
    def stable_digest(self) -> str:
        """Returns a digest of what a verdict depends on, without the layout of repro.py or notes such as `owner`."""
        limits.check_source(self.source, self.path / SOURCE)
        return self._digest_with(code_digest(self.source))

    def has_digest(self, recorded: str) -> bool:
        """Says whether a recorded digest, of either format, still matches this repro."""
        if not recorded:
            return False
        return recorded == self.stable_digest or any(
            recorded == self._digest_with(text) for text in earlier_texts(self.source)
        )

    @property
    def is_as_verified(self) -> bool:
        return self.has_digest(self.manifest.verified_digest)

    def _digest_with(self, code: str) -> str:
        manifest = schema.to_plain(self.manifest)
        relevant = {key: manifest[key] for key in _VERDICT_KEYS if key in manifest}
        return hashlib.sha256(json.dumps([code, relevant], sort_keys=True, default=str).encode()).hexdigest()

    @property
    def import_roots(self) -> list[Path]:
        return [Path(os.path.abspath(self.path / root)) for root in self.manifest.import_roots]

    def fresh_minified(self) -> "Repro | None":
        """Returns the result in minified/, or None if there is none or this repro has changed since."""
        if not (self.path / MINIFIED / MANIFEST).exists():
            return None
        result = Repro.open(self.path / MINIFIED)
        record = result.manifest.minified
        return result if record and self.has_digest(record.parent) else None

    def awaits_minifying(self) -> bool:
        """Says whether this is an expected failure that is not minified and has no fresh, complete minified/."""
        result = self.fresh_minified()
        done = result and result.manifest.minified and result.manifest.minified.complete
        return not (done or self.manifest.minified) and self.manifest.expect == "fail"


def find_repros(root: Path) -> Iterator[Path]:
    """Yields each repro directory at or below `root`, in sorted order, without looking inside any of them."""
    for directory, children, files in os.walk(root):
        if MANIFEST in files:
            children.clear()
            yield Path(directory)
        children[:] = sorted(child for child in children if not child.startswith("."))
