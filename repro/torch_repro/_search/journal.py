"""The journal records the verdicts of a minification so far.

The search is deterministic, so running it again over its journal reaches the same point without a compiler.
That is all that resuming is, and it is why a chain of short runs gives the bytes of one long run.
"""

import contextlib
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import IO

from torch_repro._failures.verdict import Observation
from torch_repro._store import schema
from torch_repro._store.manifest import Toolchain

JOURNAL = "journal.jsonl"


def journal_key(digest: str, toolchain: Toolchain, timeouts: dict[str, float]) -> str:
    """Hashes all that a verdict depends on besides its case. Python's version changes no verdict."""
    facts = [digest, toolchain.torch, toolchain.triton, timeouts]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


class Journal:
    """The observations of one minification, each appended to `sink` as a line of JSON.

    `run_key` identifies the minification: lines with another key are ignored. A `terse` journal leaves out the text
    of each failure, which may quote the user's values.
    """

    def __init__(self, run_key: str = "", sink: IO[str] | None = None, *, terse: bool = False) -> None:
        self.answers: dict[str, Observation] = {}
        self._run_key, self._sink, self._terse = run_key, sink, terse

    def read(self, path: Path) -> None:
        """Loads the answers of an earlier run. A line that a killed run left unfinished is skipped."""
        text = path.read_text(errors="replace") if path.is_file() else ""
        for line in text.splitlines():
            with contextlib.suppress(ValueError, TypeError):
                run_key, key, answer = json.loads(line)
                if run_key == self._run_key:
                    self.answers[key] = schema.from_plain(Observation, answer)

    def add(self, key: str, answer: Observation) -> None:
        self.answers[key] = Observation(answer.outcome, answer.failure, answer.detail)
        if self._sink:
            self._sink.write("\n" + self._line(key))
            self._sink.flush()

    def text(self) -> str:
        """Returns the whole journal, sorted: the order of its answers depends on how the search was interrupted."""
        return "".join(self._line(key) + "\n" for key in sorted(self.answers))

    def _line(self, key: str) -> str:
        answer = self.answers[key]
        if self._terse:
            failure = answer.failure and replace(answer.failure, summary="", detail="", message="", gap=0.0)
            answer = Observation(answer.outcome, failure)
        return json.dumps([self._run_key, key, schema.to_plain(answer)])
