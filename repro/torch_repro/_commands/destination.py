"""Where the result of `minify` or `analyze` goes. It takes the place of whatever is there."""

import os
from pathlib import Path

from torch_repro._analyze.summary import DATA
from torch_repro._errors import ReproError
from torch_repro._store.repro import ANALYSIS, MANIFEST, MINIFIED, Repro

DEFAULT_OUT = {"minify": MINIFIED, "analyze": ANALYSIS}


def destination_for(verb: str, repro: Repro, given: Path | None) -> Path:
    """Refuses all but a new or empty directory, and an earlier result of the same command."""
    out = Path(os.path.abspath(given or repro.path / DEFAULT_OUT[verb]))
    is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    if not (is_free or _is_result(verb, out)) or out.resolve() == repro.path.resolve():
        raise ReproError(f"{out} exists and is not another result of {verb}, so it is not replaced.")
    return out


def _is_result(verb: str, path: Path) -> bool:
    if verb == "analyze":
        return (path / DATA).exists()
    return (path / MANIFEST).exists() and Repro.open(path).manifest.minified is not None
