"""Writes the end of a script, which runs `compiled` and exits with 10 while the failure is there."""

import itertools
import math
import re
import textwrap

from torch_repro._case.case import Case
from torch_repro._case.printer import string
from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.kind import ScriptFacts
from torch_repro._replay.stored import limit_of
from torch_repro._store.manifest import Manifest

# The lengths of a text that tells one error from another, and still fits on its line.
_SHORTEST_TEXT, _LONGEST_TEXT = 12, 40


def check_text(case: Case, failure: Failure, manifest: Manifest, printed: str, *, exact: bool) -> str:
    """Writes the check for a failure. That of a flaky failure is repeated in a loop.

    `exact` makes the comparison as tight as the error is small. `printed` is as for `scripts_for`.
    """
    tolerance = _tolerance(case, failure.gap, exact)
    # Importing Inductor may ask for the GPU, and CUDA cannot be used in a fork after that.
    return _check(failure, manifest, "run(compiled)", tolerance, printed, forks=case.device == "cpu")


def kernel_check_text(failure: Failure, manifest: Manifest) -> str:
    """Writes the check of kernel.py, whose failure is one of compiling."""
    return _check(failure, manifest, "compile_kernel()", "", "", forks=True)


def error_check_text(failure: Failure, manifest: Manifest, call: str, printed: str) -> str:
    """Writes the check for an error that `call` raises."""
    return _check(failure, manifest, call, "", printed, forks=True)


def _check(
    failure: Failure, manifest: Manifest, call: str, tolerance: str, printed: str, *, forks: bool
) -> str:
    facts = ScriptFacts(
        call=call,
        child=f'multiprocessing.get_context("fork").Process(target=lambda: {call})'
        if forks
        else 'multiprocessing.get_context("spawn").Process(target=in_child)',
        signal=failure.signature.signal,
        timeout=manifest.timeout,
        tolerance=tolerance,
        error_text=string(_error_text(failure, printed)),
        limit=limit_of(manifest),
        units=failure.units,
        on_gpu=not forks,
    )
    check = failure.traits.script_check(facts)
    if not failure.traits.needs_child_process:
        return _repeated(check, manifest.attempts)
    check = _with_status_of_children(check, manifest.attempts)
    if forks:
        return check
    return (
        f'\n\ndef in_child():\n    {call}\n\n\nif __name__ == "__main__":\n{textwrap.indent(check, "    ")}'
    )


def _repeated(check: str, attempts: int) -> str:
    return f"for _ in range({attempts}):\n{textwrap.indent(check, '    ')}" if attempts > 1 else check


def _with_status_of_children(check: str, attempts: int) -> str:
    """Ends a check whose child processes did not show the failure: with 11 if one of them failed in another way."""
    if attempts == 1:
        return f"{check}sys.exit(11 if child.exitcode else 0)"
    # A crash's signal may vary, so another one does not end the loop. The child itself is kept, and not a flag, as
    # the script's trial looks there for a SIGKILL.
    loop = _repeated(f"{check}failed_child = child if child.exitcode else failed_child", attempts)
    return f"failed_child = None\n{loop}\nsys.exit(11 if failed_child else 0)\n"


def _tolerance(case: Case, gap: float, exact: bool) -> str:
    low_precision = bool(case.state.autocast) or any("16" in tensor.dtype for tensor in case.tensors.values())
    exponent = math.floor(math.log10(gap / 4)) if gap else -3
    loose = -2 if low_precision else -3
    relative = "0" if exact else f"1e{loose}"
    absolute = exponent if exact else min(exponent, loose)
    return f"rtol={relative}, atol=1e{absolute}" + (", equal_nan=True" if exact or not gap else "")


def is_same_error(failure: Failure, printed: str) -> bool:
    """Tells whether a traceback shows the failure, once its paths and addresses are shortened as the summary's are."""
    return _error_text(failure, "") in messages.without_paths(printed)


def _error_text(failure: Failure, printed: str) -> str:
    """Chooses the text that a script looks for in a traceback, to recognize the error.

    That is the longest part of the message without a name or number, or else the type or the function that raised. The
    failure's message has its paths shortened, and does not tell where, so only words that `printed` has too are taken.
    """
    message = failure.message
    parts = re.split(r"\S*[\d/'\"\\\[\](){}]\S*", message)
    if printed:
        parts = [run for part in parts for run in _runs_of_words(part) if run in printed]
    longest = max(parts, key=len, default="").strip(" :;,.")
    if len(longest) >= _SHORTEST_TEXT:
        start = longest[:_LONGEST_TEXT]
        return start.rpartition(" ")[0] if start != longest and " " in start else longest
    frames = failure.signature.frames
    return failure.signature.type if message or not frames else f"in {frames[0].rpartition(':')[2]}"


def _runs_of_words(text: str) -> list[str]:
    words = text.split(" ")
    return [" ".join(words[start:end]) for start, end in itertools.combinations(range(len(words) + 1), 2)]
