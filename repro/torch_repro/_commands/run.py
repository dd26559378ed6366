"""Replays a repro in a fresh process."""

from dataclasses import replace

from torch_repro._case.edit import on_device
from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.verdict import Verdict
from torch_repro._replay import judge, stored
from torch_repro._replay.source_tasks import ReplaySource
from torch_repro._store.repro import Repro

_PASSES_TO_COUNT_AS_FIXED = 4


def run(
    repro: Repro, *, device: str | None = None, timeout: float | None = None, accuracy: bool = True
) -> Verdict:
    if repro.manifest.stage == "source":
        return _run_source(repro, device, timeout, accuracy)
    manifest, case = repro.manifest, stored.case_of(repro)
    serialized = (
        SerializedCase.of(on_device(case, device), repro.blobs)
        if device
        else stored.serialized_case_of(repro, case)
    )
    expected, timeouts = stored.failure_of(manifest), stored.timeouts_of(manifest, timeout)
    replay_options = replace(stored.replay_options_of(manifest), accuracy=accuracy)
    flaky = manifest.attempts > 1 and not device
    # Capture sees few replays, and can miss that a failure is flaky. So one pass does not make it fixed.
    attempts = max(manifest.attempts, _PASSES_TO_COUNT_AS_FIXED if manifest.expect == "fail" else 1)
    with (
        stored.warm_workers(repro, 1)
        if flaky
        else stored.fresh_worker(repro, device or case.device) as workers
    ):
        verdict = judge.judge(workers, serialized, expected, replay_options, timeouts, attempts)
    return judge.on_recorded_hardware(verdict, manifest.hardware)


def _run_source(repro: Repro, device: str | None, timeout: float | None, accuracy: bool) -> Verdict:
    manifest, case = repro.manifest, stored.source_case_of(repro)
    task = ReplaySource(case.on_device(device) if device else case, repro.blobs, accuracy, manifest.check_str)
    with stored.source_workers(repro, task.case, 1, warm=False) as workers:
        seen = judge.observe(workers, task, stored.timeouts_of(manifest, timeout))
    return Verdict.of(seen, stored.failure_of(manifest))
