"""Queues the checks of one capture, which run one at a time for all of the program's processes."""

import contextlib
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from torch_repro._capture.checker import Checker, OnCompare
from torch_repro._capture.cost_checker import CostChecker
from torch_repro._capture.function_checker import FunctionChecker
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.saved_call import SavedCall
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

    def __init__(
        self,
        options: CaptureOptions,
        progress: Progress,
        end_program: Callable[[], None],
        on_compare: OnCompare | None,
    ) -> None:
        self.options, self.builder = options, SummaryBuilder(progress.say)
        self.checker = Checker(options, self.builder, progress, on_compare)
        self.function_checker = FunctionChecker(options, self.builder, progress, self.checker.workers_for)
        self.cost_checker = CostChecker(options, self.builder, self.checker)
        self.status: Future[int | None] = Future()
        self.stopped = False
        self._end_program = end_program
        self._checks = ThreadPoolExecutor(1)
        self._deferred: list[Callable[[], None]] = []

    def defers(self, call: SavedCall) -> bool:
        """Whether this call's replays wait for the end of the program."""
        if self.options.defer is None:
            return call.may_not_wait and not self.options.stop_after_first
        return self.options.defer

    def submit(
        self, call: SavedCall, check: Callable[[], Any], *, last_use: bool = True, urgent: bool = False
    ) -> None:
        """Queues a check behind the earlier ones.

        With `last_use`, the call's saved inputs are deleted after it. An `urgent` check is never deferred.
        """
        deferred = self.defers(call) and not urgent

        def guarded() -> None:
            try:
                if deferred or not self.stopped:
                    check()
            except (OSError, ReproError) as error:
                self.builder.skip(
                    Skip(f"call {call.id.call} could not be checked or saved: {error}", call.id.graph)
                )
            except Exception:
                reason = f"call {call.id.call} could not be checked. {InternalError(traceback.format_exc())}"
                self.builder.skip(Skip(reason, call.id.graph))
            if last_use:
                call.delete()
            if self.options.stop_after_first and self.builder.summary.repros:
                self.stop()

        if not deferred:
            self._checks.submit(guarded)
            return
        if not self._deferred and not self.status.done():
            self.builder.say("Calls are only saved for now, and are checked once the program has ended.")
        self._deferred.append(guarded)

    def wait(self) -> None:
        """Waits for the checks that are queued, but not for those that are deferred."""
        self._checks.submit(lambda: None).result()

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
        """Runs the deferred checks, and waits for all checks."""
        for check in self._deferred:
            self._checks.submit(check)
        self._checks.submit(self.checker.close).result()

    def close(self) -> None:
        self.checker.close()
        self._checks.shutdown(cancel_futures=True)
