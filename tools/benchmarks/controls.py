"""`--performance` on healthy programs. Inductor may really lose there, so a script that needs only torch decides."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.running import TORCH_REPRO, Corpus, print_table, run
from torch_repro._store.repro import Repro

_HOSTS = ("encoder", "gpt2", "bert", "llama", "resnet")


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    controls = [name for name in args.bugs or corpus.index if corpus.index[name]["kind"] == "none"]
    print_table(_row(corpus, control, host) for control in controls for host in _HOSTS)


def _row(corpus: Corpus, control: str, host: str) -> Mapping[str, object]:
    captured, paths = corpus.capture(control, "--host", host, flags=["--performance"])
    return {
        "control": control,
        "host": host,
        "costs measured": len(captured.data["costs"]),
        "skipped": len(captured.data["skipped"]),
        "reported": " ".join(Repro.open(path).manifest.kind for path in paths) or 0,
        "confirmed": sum(map(_is_confirmed, paths)),
    }


def _is_confirmed(path: Path) -> bool:
    run([*TORCH_REPRO, "minify", path], path.with_suffix(".minify.log"))
    return (
        run([sys.executable, path / "minified/standalone.py"], path.with_suffix(".script.log")).status == 10
    )
