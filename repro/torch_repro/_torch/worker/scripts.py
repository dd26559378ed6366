"""Runs a standalone script in a worker, which has already imported torch."""

import multiprocessing.process
import os
import runpy
import signal
import sys
import traceback

from torch_repro._errors import Exit, MachineFault
from torch_repro._failures.phases import RUN
from torch_repro._torch.compat import process
from torch_repro._torch.errors.machine import machine_fault
from torch_repro._torch.worker.tracker import tracker


def run_script(path: str, compiling: bool) -> int | str:
    """Runs a script, and returns its exit status, or the traceback of an error that it did not expect.

    Raises MachineFault if the machine spoiled the run. The process cannot be used again.
    """
    process.as_newly_started(compiling=compiling)
    sys.argv = [path]
    os.chdir(os.path.dirname(path))
    tracker.enter(RUN)
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as exit:
        if exit.code == Exit.DIFFERENT and _child_was_killed(exit):
            raise MachineFault(
                "The script's child process died of SIGKILL, perhaps for lack of memory."
            ) from None
        if exit.code == Exit.DIFFERENT and exit.__context__:
            return _traceback_of(exit.__context__)
        return exit.code or 0
    except Exception as error:
        return _traceback_of(error)
    return 0


def _traceback_of(error: BaseException) -> str:
    if fault := machine_fault(error):
        raise MachineFault(fault) from None
    return "".join(traceback.format_exception(error))


def _child_was_killed(exit: SystemExit) -> bool:
    """Says whether a child process of the script died of SIGKILL, as it does when memory runs out.

    The script for a crash or a hang calls the compiled function in a child.
    """
    *_, (frame, _) = traceback.walk_tb(exit.__traceback__)
    children = (
        item for item in frame.f_globals.values() if isinstance(item, multiprocessing.process.BaseProcess)
    )
    return any(child.exitcode == -signal.SIGKILL for child in children)
