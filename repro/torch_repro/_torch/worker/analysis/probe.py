"""Runs code that switches off a part of the compiler, replays a case, and logs what the compiler did.

The log is a file, so that it outlives a crash. A process in which such code has run cannot be used again.
"""

import json
from pathlib import Path

from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.verdict import Observation
from torch_repro._replay.options import ReplayOptions
from torch_repro._torch.compat import evidence, parts
from torch_repro._torch.worker.observe import observe


def probe(serialized: SerializedCase, options: ReplayOptions, code: str, log: Path) -> Observation:
    with log.open("a", buffering=1) as file:

        def note(*entry: object) -> None:
            file.write(json.dumps(entry) + "\n")

        with (
            parts.watching_parts(lambda *part: note("part", *part)),
            parts.watching_code(lambda text: note("code", text)),
            evidence.watching_kernels(
                lambda kernel: note("kernel", kernel.name, kernel.source, kernel.nodes)
            ),
        ):
            try:
                exec(code, {})
            except Exception as error:
                return Observation("unloadable", detail=f"This torch cannot switch off that part: {error!r}")
            return observe(serialized, options)
