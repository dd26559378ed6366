"""Reads an error from its printed traceback, which is all that Inductor's pool of compilers sends back."""

import ast
import contextlib
import re
from typing import NamedTuple

_START = "Traceback (most recent call last):\n"
_FRAME = re.compile(r'^  File "(.+)", line \d+, in (.+)$', re.MULTILINE)
_ERROR = re.compile(r"^([\w.<>]+)(?:: |$)(.*)", re.MULTILINE | re.DOTALL)
# Triton's message has a position, the source up to there, a caret, and only then the reason.
_TRITON_POSITION = re.compile(r"at \d+:\d+:\n")
_TRITON_REASON = re.compile(r"^ *\^\n(\S.*)", re.MULTILINE)


class Printed(NamedTuple):
    """`frames` has the file and the function of each frame, the innermost last."""

    type: str
    message: str
    frames: list[tuple[str, str]]


def last_error(traceback: str) -> Printed:
    """Returns the error that ends a traceback, which may have its causes above it."""
    last = traceback.rpartition(_START)[2]
    found = _ERROR.search(last)
    name, message = (found[1].rpartition(".")[2], found[2].strip()) if found else ("Exception", last.strip())
    return Printed(name, message, _FRAME.findall(last[: found.start()] if found else last))


def starts_with_triton_source(message: str) -> bool:
    return bool(_TRITON_POSITION.match(message))


def triton_reason(traceback: str) -> str:
    """Returns why Triton refused a kernel.

    An error in a function that the kernel calls is raised again at each call, with no reason. So the reason is that
    of the last error that has one, or else the message of the error that began the chain.
    """
    errors = [last_error(part) for part in traceback.split(_START) if part.strip()]
    reasons = [found[1] for error in errors if (found := _TRITON_REASON.search(error.message))]
    if not reasons:
        return errors[0].message
    # Triton quotes an inner error as `ValueError("...")`.
    with contextlib.suppress(SyntaxError):
        match ast.parse(reasons[-1], mode="eval").body:
            case ast.Call(args=[ast.Constant(str(text))]):
                return text
    return str(reasons[-1])
