"""Exit statuses, and the errors that end a command with one sentence."""

import errno
from enum import IntEnum


class Exit(IntEnum):
    """The exit statuses. 1 is left to Python's own errors, so that a broken script is never taken for the bug."""

    OK = 0
    BAD_INPUT = 2
    FAILED = 10
    DIFFERENT = 11
    DOES_NOT_FAIL = 12
    UNJUDGED = 125


class ReproError(Exception):
    """An error that ends a command: unless a subclass says otherwise, the arguments or the repro are bad.

    The message is one sentence that names the file and the cause.
    """

    status = Exit.BAD_INPUT


class DoesNotFail(ReproError):
    """The command needs a failure, and the repro no longer has the recorded one."""

    status = Exit.DOES_NOT_FAIL


class CannotJudge(ReproError):
    """No verdict can be given, because the environment is broken or eager fails too."""

    status = Exit.UNJUDGED


class MachineFault(CannotJudge):
    """A worker was killed, or ran out of memory or disk. Another try may succeed."""


class InternalError(ReproError):
    """A bug in torch-repro itself, with its traceback. It says nothing about the repro, so it is never a verdict."""

    status = Exit.UNJUDGED

    def __str__(self) -> str:
        return (
            "This is a bug in torch-repro itself, and not in your program or in torch. "
            f"Please report it with this traceback:\n{self.args[0].rstrip()}"
        )


def system_error(error: OSError, path: object = None) -> ReproError:
    """Converts an OSError to a ReproError, which names `path` if the error has no file name of its own.

    A full disk is the machine's fault, whereas a path that cannot be used is a bad argument.
    """
    exhausted = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)
    where = f"{name}: " if (name := error.filename or path) else ""
    return (CannotJudge if exhausted else ReproError)(f"{where}{error.strerror or error}.")


def as_repro_error(error: ReproError | OSError, path: object = None) -> ReproError:
    return system_error(error, path) if isinstance(error, OSError) else error
