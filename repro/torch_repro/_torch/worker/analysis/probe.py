"""A replay, after some code has run, with a log of what the compiler did."""

import json
from pathlib import Path

from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.verdict import Observation
from torch_repro._replay.options import ReplayOptions
from torch_repro._torch.compat import evidence, parts
from torch_repro._torch.worker.observe import observe


def probe(serialized: SerializedCase, replay_options: ReplayOptions, code: str, log: Path) -> Observation:
    """The log is a file, so that it outlives a crash. The process cannot be used again if there is `code`."""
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
                return Observation("unloadable", detail=f"This torch refuses it: {error!r}")
            return observe(serialized, replay_options)
