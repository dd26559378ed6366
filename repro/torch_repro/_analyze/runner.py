"""Replays a case with parts of the compiler switched off, and caches the results."""

import contextlib
import itertools
import json
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch_repro._analyze.findings import ValueComparison
from torch_repro._analyze.tasks import ReplayAblated
from torch_repro._case.case import Case
from torch_repro._case.serialized import SerializedCase
from torch_repro._case.trace import Trace
from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import deciding_attempt, retry_after_machine_faults
from torch_repro._failures.verdict import Observation, Verdict
from torch_repro._progress import Progress
from torch_repro._reduce.graph.oracle import WorkerOracle
from torch_repro._replay import judge
from torch_repro._replay.options import ReplayOptions
from torch_repro._store.blobs import Blobs
from torch_repro._workers.pool import Pending, Workers

_log_numbers = itertools.count()


class Kernel(NamedTuple):
    name: str
    source: str
    nodes: list[str]


@dataclass
class Trial:
    """One replay's verdict, and what the compiler did during it.

    `parts` has the layer and name of each part of the compiler that acted, in order, and whether it raised.
    """

    verdict: Verdict
    parts: dict[tuple[str, str], bool] = field(default_factory=dict)
    kernels: list[Kernel] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.verdict.value == "passed"

    def acting(self, *layers: str) -> list[str]:
        """Gives the names of the parts that acted in these layers. Any that raised come first."""
        found = [key for layer in layers for key in self.parts if key[0] == layer]
        return list(dict.fromkeys(name for _, name in sorted(found, key=lambda key: not self.parts[key])))


class EarlyComparison(NamedTuple):
    """The graph whose values show a wrong result, and their comparison, begun without a minified form."""

    case: Case
    pending: Pending[ValueComparison | str]


@dataclass
class AblationRunner:
    """Runs trials of one case.

    `tried` collects the verdict of each trial that has a title, for the report. `early_comparison` is there if the
    steps that compare the graph's values have already begun.
    """

    workers: Workers
    blobs: Blobs
    case: Case
    expected: Failure
    replay_options: ReplayOptions
    timeouts: dict[str, float]
    attempts: int
    work: Path
    progress: Progress
    tried: dict[str, str] = field(default_factory=dict)
    early_comparison: Future[EarlyComparison | None] | None = None
    _cache: dict[str, Trial] = field(default_factory=dict)
    _started: dict[str, tuple[Pending[Observation], Path]] = field(default_factory=dict)

    def start(self, code: str = "") -> None:
        """Starts a trial without waiting for it. It counts only once `trial` asks for it."""
        serialized = SerializedCase.of(self.case, self.blobs)
        if (key := _key(serialized, code)) not in self._cache and key not in self._started:
            self._started[key] = self._submit(serialized, code)

    def adopt(self, pending: Pending[Observation], log: Path) -> None:
        """Takes a replay of the runner's case, with nothing switched off, as if `start` had started it."""
        self._started[_key(SerializedCase.of(self.case, self.blobs), "")] = pending, log

    def cancel_started(self) -> None:
        while self._started:
            self._started.popitem()[1][0].cancel()

    def trial(self, title: str = "", code: str = "", case: Case | None = None) -> Trial:
        """Replays the runner's case, or `case`, after running `code`, which switches off a part of the compiler.

        To pass, the results must be right too, whatever the failure was. A flaky failure must pass every attempt.
        """
        serialized = SerializedCase.of(case or self.case, self.blobs)
        key = _key(serialized, code)
        if key not in self._cache:
            if title:
                self.progress.enter(f'trying "{title}"', (case or self.case).size_in_words)
            self.progress.count_trial()
            self._cache[key] = deciding_attempt(
                lambda _: self._run(key, serialized, code), self.attempts, lambda trial: trial.verdict
            )
        if title:
            self.tried[title] = self._cache[key].verdict.value
        return self._cache[key]

    def trace(self, case: Case | None = None) -> Trace | None:
        """Records the values of the runner's case, or of `case`, in eager."""
        oracle = WorkerOracle(self.workers, self.blobs, self.replay_options, self.timeouts, lambda: False)
        return oracle.trace(case or self.case)

    def _submit(self, serialized: SerializedCase, code: str) -> tuple[Pending[Observation], Path]:
        log = self.work / f"trial-{next(_log_numbers)}.jsonl"
        return self.workers.submit(
            ReplayAblated(serialized, self.replay_options, code, log), self.timeouts
        ), log

    def _run(self, key: str, serialized: SerializedCase, code: str) -> Trial:
        def run(attempt: int) -> Trial:
            pending, log = self._started.pop(key) if key in self._started else self._submit(serialized, code)
            observation = judge.observation_of(pending.result()).unless_broken()
            return _with_log(Trial(Verdict.of(observation, self.expected)), log)

        return retry_after_machine_faults(run)


def _key(serialized: SerializedCase, code: str) -> str:
    return repr((serialized, code))


def _with_log(trial: Trial, log: Path) -> Trial:
    lines = log.read_text().splitlines() if log.exists() else []
    for line in lines:
        # A crash may have cut the last line short.
        with contextlib.suppress(ValueError):
            match json.loads(line):
                case "part", layer, name, raised:
                    trial.parts[layer, name] = raised or trial.parts.get((layer, name), False)
                case "kernel", name, source, nodes:
                    trial.kernels.append(Kernel(name, source, nodes))
                case "code", text:
                    trial.modules.append(text)
    return trial
