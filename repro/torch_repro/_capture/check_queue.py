"""Queues the checks of one capture, which run one at a time for all of the program's processes."""

import contextlib
import shutil
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from torch_repro._capture.checker import Checker, SavedCall
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.summary import Skip, SummaryBuilder
from torch_repro._errors import InternalError, ReproError
from torch_repro._progress import Progress
from torch_repro._replay.judge import CRASH_SIGNALS

# How long to wait for the program's exit status, once one of its processes has died.
_STATUS_SECONDS = 5.0


class CheckQueue:
    """Runs checks on one background thread.

    `end_program` is called when the program should be ended. `status` receives the program's exit status once it ends.
    """

    def __init__(self, options: CaptureOptions, progress: Progress, end_program: Callable[[], None]) -> None:
        self.options, self.builder = options, SummaryBuilder(progress.say)
        self.checker = Checker(options, self.builder, progress)
        self.status: Future[int | None] = Future()
        self.stopped = False
        self._end_program = end_program
        self._checks = ThreadPoolExecutor(1)

    def submit(self, call: SavedCall, check: Callable[[], Any], *, last_use: bool = True) -> "Future[None]":
        """Queues a check behind the earlier ones. With `last_use`, the call's saved inputs are deleted after it."""

        def guarded() -> None:
            try:
                if not self.stopped:
                    check()
            except (OSError, ReproError) as error:
                self.builder.skip(
                    Skip(f"call {call.id.call} could not be checked or saved: {error}", call.id.graph)
                )
            except Exception:
                reason = f"call {call.id.call} could not be checked. {InternalError(traceback.format_exc())}"
                self.builder.skip(Skip(reason, call.id.graph))
            if last_use:
                shutil.rmtree(call.directory, ignore_errors=True)
            if self.options.stop_after_first and self.builder.summary.repros:
                self.stop()

        return self._checks.submit(guarded)

    def stop(self) -> None:
        if not self.stopped and not self.status.done():
            self.stopped = True
            self._end_program()

    def crash_signal(self) -> str | None:
        """Returns the name of the signal that ended the program, if its exit status shows a crash."""
        with contextlib.suppress(TimeoutError):
            status = self.status.result(_STATUS_SECONDS) or 0
            if (number := -status if status < 0 else status - 128) in CRASH_SIGNALS:
                return signal.Signals(number).name
        return None

    def finish(self) -> None:
        """Waits for the checks that are queued."""
        self._checks.submit(self.checker.close).result()

    def close(self) -> None:
        self.checker.close()
        self._checks.shutdown(cancel_futures=True)
