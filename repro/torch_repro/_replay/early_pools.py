"""Starts the workers of an analysis ahead of time, so that they warm up while the user's program runs."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch_repro._failures.kinds import KINDS
from torch_repro._replay import stored
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import Launch
from torch_repro._workers.pool import Workers


@dataclass(frozen=True)
class EarlyPools:
    """Workers that were started before there was a repro. They suit the usual one, which is of a graph on the CPU."""

    launch: Launch
    warm: Workers
    fresh: Workers

    def suit(self, repro: Repro) -> bool:
        launch, kind = stored.launch_of(repro), KINDS[repro.manifest.kind]
        is_alike = launch.path == self.launch.path and launch.variables() == self.launch.variables()
        return is_alike and repro.manifest.hardware.device == "cpu" and not kind.is_measured


@contextlib.contextmanager
def early_pools() -> Iterator[EarlyPools | None]:
    """Gives None where the workers would probably be of no use, or would only slow the program down."""
    # The program inherits this variable, so its repros will ask for that instruction set.
    launch = Launch.importing_from([Path.cwd()], os.environ.get("ATEN_CPU_CAPABILITY", ""))
    cores = len(os.sched_getaffinity(0))
    if launch.gpus() or cores == 1:
        yield None
        return
    with Workers(launch, "fork", cores, "built") as warm, Workers(launch, "fork", 2, "headers") as fresh:
        yield EarlyPools(launch, warm, fresh)
