"""Exit statuses, and the errors that end a command with one sentence."""

import errno
from enum import IntEnum


class Exit(IntEnum):
    """1 is left to Python's own errors, so that a broken script never reads as the bug."""

    OK = 0
    BAD_INPUT = 2
    FAILED = 10
    DIFFERENT = 11
    DOES_NOT_FAIL = 12
    UNJUDGED = 125


class ReproError(Exception):
    """Bad arguments or a bad repro. The message is one sentence that names the file and the cause."""

    status = Exit.BAD_INPUT


class DoesNotFail(ReproError):
    """The command needs a failure, and the repro no longer has the recorded one."""

    status = Exit.DOES_NOT_FAIL


class CannotJudge(ReproError):
    """The environment is broken, or eager fails too."""

    status = Exit.UNJUDGED


class MachineFault(CannotJudge):
    """A worker was killed, or ran out of memory or disk. Another try may succeed."""


class InternalError(ReproError):
    """Has the traceback of a bug in torch-repro itself. That says nothing about a repro, so it is never a verdict."""

    status = Exit.UNJUDGED

    def __str__(self) -> str:
        return (
            "This is a bug in torch-repro itself, and not in your program or in torch. "
            f"Please report it with this traceback:\n{self.args[0].rstrip()}"
        )


def system_error(error: OSError, subject: object = None) -> ReproError:
    """A full disk is the machine's fault, and a place that cannot be used is the argument's."""
    exhausted = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)
    where = f"{name}: " if (name := error.filename or subject) else ""
    return (CannotJudge if exhausted else ReproError)(f"{where}{error.strerror or error}.")
